kerncache_library(cache
  SOURCES access.cc admission.cc blocking_lease.cc cache.cc catalog.cc counters.cc explain.cc
          history.cc leases.cc reports.cc requests.cc transfers.cc
  DEPS admin_proto store)
