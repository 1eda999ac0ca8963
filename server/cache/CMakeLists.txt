kerncache_proto(records_proto server/cache/activity/records.proto ROOT ${PROJECT_SOURCE_DIR}
                DEPS admin_proto)
kerncache_library(cache
  SOURCES access.cc blocking_lease.cc cache.cc leases.cc requests.cc transfers.cc
          activity/activity_files.cc activity/counter_history.cc activity/counters.cc
          activity/details_file.cc activity/label_index.cc activity/labels.cc
          activity/miss_history.cc activity/run.cc activity/runs.cc activity/timeline.cc
          activity/wall_saving.cc
          admin/bulk_operations.cc admin/reports.cc admin/selection.cc admin/summary.cc
          limits/admission.cc limits/fair_shares.cc limits/per_user_semaphore.cc
          replication/keyed_worker_pool.cc replication/prefetcher.cc replication/remote_leases.cc
          replication/replicator.cc
  DEPS records_proto store absl::flat_hash_set)
target_link_libraries(cache PRIVATE PkgConfig::zstd)

kerncache_library(report
  SOURCES report/advice.cc report/causes.cc report/explainer.cc report/fields.cc report/overview.cc
          report/recorded_run.cc report/run_report.cc report/wording.cc
  DEPS cache tuner_proto)
