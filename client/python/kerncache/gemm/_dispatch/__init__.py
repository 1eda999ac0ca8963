"""`kerncache run --gemms`: runs an unchanged program's GEMMs on the daemon's kernels.

native/            replaces PyTorch's kernels; counts each GEMM, and launches its plan if any
dispatcher.py      builds and loads that, and hands it plans as structs.py lays them out
tuning_policy.py   decides from the counts which sizes and ranges are worth a tuning job
plan_fetcher.py    a thread that carries counts to the daemon, and plans back
"""
