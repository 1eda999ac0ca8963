find_package(CURL REQUIRED)
find_package(pugixml REQUIRED)

kerncache_library(remote
  SOURCES bucket.cc http.cc secret_verifier.cc object.cc s3_tier.cc
  DEPS store)
target_link_libraries(remote PRIVATE CURL::libcurl pugixml::pugixml)
