"""A worker that tunes Helion kernels without timing them, and reports which of them searched."""

import json
import os
import sys
import tempfile

import helion
import helion.language as hl
import torch
from helion.autotuner import FiniteSearch, LocalAutotuneCache


class LastWins(FiniteSearch):
    def autotune(self, **options):
        searches.append(self)
        return self.configs[-1]


def apply(x: torch.Tensor, label: hl.constexpr) -> torch.Tensor:
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = activation(x[tile])
    return out


def tune(blocks=(128, 256), function="sin", label="", **settings):
    """Each call has an empty directory, as a job on another host would."""
    global activation, searches
    activation, searches = getattr(torch, function), []
    os.environ["HELION_CACHE_DIR"] = tempfile.mkdtemp()

    def tuner(kernel, args, **options):
        configs = [helion.Config(block_sizes=[block]) for block in blocks]
        return LocalAutotuneCache(LastWins(kernel, args, configs))

    kernel = helion.kernel(apply, autotuner_fn=tuner, backend="pallas", **settings)
    config = kernel.autotune((torch.ones(4096), label), force=False)
    return [*config.block_sizes, len(searches)]


if __name__ == "__main__":
    print(json.dumps([tune(**json.loads(each)) for each in sys.argv[1:]]))
