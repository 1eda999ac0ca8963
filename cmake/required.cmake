# Names all that is missing at once, in words that someone who only ran `pip install` can act on.

set(missing)
macro(kerncache_require kind file package)
  cmake_language(CALL find_${kind} KERNCACHE_REQUIRED_${package} ${file})
  mark_as_advanced(KERNCACHE_REQUIRED_${package})
  if(NOT KERNCACHE_REQUIRED_${package})
    list(APPEND missing ${package})
  endif()
endmacro()

kerncache_require(program grpc_cpp_plugin protobuf-compiler-grpc)
kerncache_require(program pkg-config pkg-config)
kerncache_require(program protoc protobuf-compiler)
kerncache_require(path CLI/CLI.hpp libcli11-dev)
kerncache_require(path absl/status/status.h libabsl-dev)
kerncache_require(path archive.h libarchive-dev)
kerncache_require(path asio.hpp libasio-dev)
kerncache_require(path curl/curl.h libcurl4-openssl-dev)
kerncache_require(path fmt/format.h libfmt-dev)
kerncache_require(path google/protobuf/message.h libprotobuf-dev)
kerncache_require(path grpcpp/grpcpp.h libgrpc++-dev)
kerncache_require(path openssl/ssl.h libssl-dev)
kerncache_require(path prometheus/exposer.h prometheus-cpp-dev)
kerncache_require(path lz4.h liblz4-dev)
kerncache_require(path pugixml.hpp libpugixml-dev)
kerncache_require(path rocksdb/db.h librocksdb-dev)
kerncache_require(path toml++/toml.h libtomlplusplus-dev)
kerncache_require(path xxhash.h libxxhash-dev)
kerncache_require(path zstd.h libzstd-dev)

if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR
    " kerncache cannot be built, because libraries or tools are missing. On Debian or Ubuntu:\n"
    "   sudo apt install ${missing}\n"
    " Without root, install the wheel that deploy/wheel.sh builds, which needs none of them.\n"
    " For the Python package alone, add #subdirectory=client/python to the URL.")
endif()
