"""Drives FlashInfer's real tuner without a GPU.

Only timing is simulated: each is a random number, so that two jobs agree on a winner only by
sharing it. Ranks that tune together average each timing in a collective, as on GPUs.
"""

import argparse
import json
import os
import random

import torch
import torch.distributed as dist
from flashinfer import autotune, autotune_v2, autotuner

timed = []


class Runner(autotuner.TunableRunner):
    def __init__(self, tactics, tile):
        self.tactics, self.tile = tactics, (tile, tile)

    def get_valid_tactics(self, inputs, profile):
        return [(number, "tile") for number in range(self.tactics)]

    def forward(self, inputs, tactic=-1, do_preparation=False, **kwargs):
        return inputs[0]


def simulate(*args, **kwargs):
    timed.append(milliseconds := torch.tensor(random.random()))
    if group := autotuner.get_autotune_process_group():
        dist.all_reduce(milliseconds, group=group)
    return milliseconds.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tactics", type=int, default=20)
    parser.add_argument("--tile", type=int, default=64, help="which only the runner knows")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--store", choices=["file", "managed", "none"], default="file")
    parser.add_argument("--group", nargs=2, metavar=("FILE", "RANK"), help="one of two ranks")
    args = parser.parse_args()
    autotuner.AutoTuner._profile_single_kernel = simulate
    torch.cuda.is_current_stream_capturing = lambda: False
    if args.group:
        file, rank = args.group
        dist.init_process_group("gloo", f"file://{file}", world_size=2, rank=int(rank))
        autotuner.set_autotune_process_group(dist.group.WORLD)

    rows = autotuner.DynamicTensorSpec((0,), (0,), (8, 16, 32), lambda size: size)
    config = autotuner.TuningConfig(dynamic_tensor_specs=(rows,))
    runners = [Runner(args.tactics, args.tile)]

    def choose(size):
        inputs = [torch.ones(size, 4, dtype=getattr(torch, args.dtype))]
        return autotuner.AutoTuner.get().choose_one("demo", runners, config, inputs)[1]

    tuning = autotune_v2(persistent_cache=args.store == "managed")
    with autotune(cache=os.path.expanduser("~/tactics.json")) if args.store == "file" else tuning:
        choose(32)
    print(json.dumps({"winners": [choose(size) for size in (8, 16, 32)], "timed": len(timed)}))


if __name__ == "__main__":
    main()
