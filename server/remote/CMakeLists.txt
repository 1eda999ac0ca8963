find_package(CURL REQUIRED)
find_package(pugixml REQUIRED)

kerncache_library(remote
  SOURCES circuit_breaker.cc object.cc object_tier.cc secret_verifier.cc
          directory/directory.cc directory/directory_store.cc directory/space_budget.cc
          directory/timed_calls.cc s3/bucket.cc s3/credentials.cc s3/http.cc
  DEPS store)
target_link_libraries(remote PRIVATE CURL::libcurl pugixml::pugixml)
