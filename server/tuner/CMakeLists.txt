kerncache_proto(worker_proto server/tuner/worker.proto ROOT ${PROJECT_SOURCE_DIR} DEPS tuner_proto)
kerncache_library(tuner_channel SOURCES channel.cc DEPS common worker_proto absl::function_ref)
kerncache_library(tuner_rounds SOURCES rounds.cc)
kerncache_library(tuner_search
  SOURCES candidates.cc chained_plan.cc child_process.cc compiler.cc gpu.cc probes.cc search.cc
  DEPS kernels tuner_channel absl::cleanup absl::synchronization)
kerncache_library(tuner
  SOURCES job_queue.cc results.cc runner.cc tuner.cc visible_gpus.cc
  DEPS cache tuner_search)

if(KERNCACHE_CUDA_FOUND)
  add_subdirectory(worker)
endif()
