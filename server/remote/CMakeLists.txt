find_package(CURL REQUIRED)
find_package(pugixml REQUIRED)

kerncache_library(remote
  SOURCES bucket.cc claims.cc copy.cc http.cc object.cc s3_tier.cc workers.cc
  DEPS cache)
target_link_libraries(remote PRIVATE CURL::libcurl pugixml::pugixml)
