"""`kerncache run --gemms`: runs an unchanged program's GEMMs on the daemon's kernels.

native/            replaces PyTorch's kernels; has the launcher count each GEMM, and run its plan
dispatcher.py      builds and loads that
tuning_policy.py   decides from the counts which sizes and ranges are worth a tuning job
plan_fetcher.py    a thread that carries counts to the daemon, and plans back
"""
