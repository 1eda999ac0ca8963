kerncache_program(kerncache-nvrtc
  SOURCES nvrtc_main.cc
  DEPS tuner_channel cuda_headers ${NVRTC_LIBRARY})
kerncache_program(kerncache-gpu
  SOURCES bench.cc cublas.cc gpu_main.cc harness.cc
  DEPS kernels launch tuner_channel tuner_laps cuda_headers ${CUBLASLT_LIBRARY})
