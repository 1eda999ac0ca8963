# Another project, which uses the installed client.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

# It was written for the first release, and every later one must serve it.
find_package(kerncache 0.1 REQUIRED)
add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE kerncache::client)
