kerncache_library(cuda_library SOURCES cuda_library.cc DEPS cuda_headers launch)
kerncache_program(kerncache-nvrtc SOURCES nvrtc_main.cc DEPS cuda_library tuner_channel)
kerncache_program(kerncache-gpu
  SOURCES bench.cc cublas.cc cudnn.cc gpu_main.cc harness.cc timer.cc
  DEPS cuda_library kernels tuner_channel tuner_rounds)
