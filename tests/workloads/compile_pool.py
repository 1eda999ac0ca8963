"""Compiles Triton kernels in Inductor's subprocesses, which start before the cache does."""

import json

import kerncache
import torch._inductor.config
from plain_triton import compile_double
from torch._inductor.compile_worker.subproc_pool import SubprocPool


def main():
    pool = SubprocPool(2)
    kerncache.enable()
    cubins = [job.result() for job in [pool.submit(compile_double, n) for n in (64, 128)]]
    with torch._inductor.config.patch(force_disable_caches=True):
        cubins.append(pool.submit(compile_double, 256).result())
    pool.shutdown()
    print(json.dumps({"cubins": cubins}))


if __name__ == "__main__":
    main()
