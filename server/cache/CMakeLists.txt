kerncache_proto(records_proto server/cache/activity/records.proto ROOT ${PROJECT_SOURCE_DIR}
                DEPS admin_proto)
kerncache_library(cache
  SOURCES access.cc blocking_lease.cc cache.cc leases.cc requests.cc transfers.cc
          activity/activity_files.cc activity/counters.cc activity/label_index.cc activity/labels.cc
          activity/miss_history.cc activity/runs.cc
          admin/bulk_operations.cc admin/explain_misses.cc admin/reports.cc admin/selection.cc
          limits/admission.cc limits/fair_shares.cc limits/per_user_semaphore.cc
          replication/keyed_worker_pool.cc replication/remote_leases.cc replication/replicator.cc
  DEPS records_proto store absl::flat_hash_set)
