kerncache_library(cuda_library SOURCES cuda_library.cc driver.cc DEPS common cuda_headers ${CMAKE_DL_LIBS})
kerncache_program(kerncache-nvrtc SOURCES nvrtc_main.cc DEPS cuda_library tuner_channel)
kerncache_program(kerncache-gpu
  SOURCES bench.cc cublas.cc cudnn.cc gpu_main.cc harness.cc neighbors.cc timer.cc
  DEPS cuda_library kernels launch tuner_channel tuner_rounds)
