# The toolchain and the libraries of the wheel.
channels: [conda-forge]
dependencies:
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - cmake
  - ninja
  - patchelf
  - pkg-config
  - python=3.12
  - scikit-build-core

  # Near Debian's releases, so that the same code compiles, and prints the same help.
  - asio=1.28
  - cli11=2.3
  - fmt=9.1

  - libgrpc=1.83
  - lz4-c=1.10
  - prometheus-cpp=1.3
  - pugixml=1.15
  - rocksdb=11.8.*=*default
  - tomlplusplus=3.3
  - xxhash=0.8
  - zlib
  - zstd=1.5
  # The build without LZO, which is under the GPL.
  - libarchive=3.8.*=lgpl*
  # The builds without ICU, which would add 13 MB.
  - libcurl=8.21.*=hcf29cc6*
  - libxml2-16=2.15.*=hbdfff7e*

  # For their headers alone.
  - cuda-version=13.0
  - cuda-crt-dev_linux-64
  - cuda-cudart-dev
  - cuda-nvrtc-dev
  - libcublas-dev
