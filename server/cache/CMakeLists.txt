kerncache_proto(records_proto server/cache/records.proto ROOT ${PROJECT_SOURCE_DIR}
                DEPS admin_proto)
kerncache_library(cache
  SOURCES access.cc admission.cc blocking_lease.cc cache.cc catalog.cc claims.cc counters.cc
          explain.cc history.cc journal.cc labels.cc leases.cc replicator.cc reports.cc requests.cc
          runs.cc selection.cc shares.cc transfers.cc turns.cc workers.cc
  DEPS records_proto store absl::flat_hash_set)
