"""Times whole steps of models with and without --gemms, through a private daemon.

Needs an otherwise idle GPU. Each model has a process of its own. They build and compile side by
side, and then take turns: run, wait for the daemon's plans, and time the two sides alternately.
The side without --gemms has PyTorch's own kernels back in the dispatcher. A ratio is the median
over neighboring samples.
"""

import argparse
import copy
import functools
import importlib.util
import multiprocessing
import os
import statistics
import sys
import time
import traceback
import types
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
import torch.nn.functional as F
from kerncache.gemm._dispatch.plan_fetcher import PlanFetcher
from support.gemms import gpu_daemon, pytorch_alone, settle
from workloads import models

SAMPLE_SECONDS = 0.03
SECONDS_PER_MODEL = 2
LEAST_ROUNDS = 9
BF16 = torch.bfloat16


def trainer(model, loss_of):
    """The learning rate is 0, so that the two sides' results can be compared."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=0, fused=True)

    def step():
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return next(model.parameters()).grad

    return step


def language_training(name, batch, length):
    import transformers

    if name == "gpt2":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
    else:
        model = transformers.BertForMaskedLM(transformers.BertConfig())
    ids = torch.randint(model.config.vocab_size, (batch, length))
    yield f"{batch}x{length}", trainer(model.to(BF16), lambda: model(ids, labels=ids).loss), False


def mixture_of_experts():
    """Two layers of Qwen3-30B-A3B, with a smaller vocabulary. The result is the loss."""
    import transformers

    config = transformers.Qwen3MoeConfig(num_hidden_layers=2, vocab_size=32000, use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=BF16)
    ids = torch.randint(config.vocab_size, (4, 1024))

    def train():
        model.zero_grad()
        loss = model(ids, labels=ids).loss
        loss.backward()
        return loss.detach()

    yield "forward and backward", train, False
    yield "prefill", torch.no_grad()(lambda: model(ids, labels=ids).loss), False


def small_mlp():
    layers = [part for _ in range(8) for part in (torch.nn.Linear(128, 128), torch.nn.Tanh())]
    model, x = torch.nn.Sequential(*layers).to(BF16), torch.randn(32, 128, dtype=BF16)
    yield "training", trainer(model, lambda: model(x).square().mean()), False
    yield "inference", torch.no_grad()(lambda: model(x)), False
    yield "inference in a CUDA graph", torch.no_grad()(lambda: model(x)), True
    in_fp32, floats = copy.deepcopy(model).float(), x.float()
    yield "training in fp32", trainer(in_fp32, lambda: in_fp32(floats).square().mean()), False


def llama_decode():
    """Llama-3-8B's widths. A slice of the queries stands in for attention."""
    width, inner = 4096, 14336
    shapes = (6144, width), (width, width), (2 * inner, width), (width, inner)
    layers = [[torch.randn(n, k, dtype=BF16) * k**-0.5 for n, k in shapes] for _ in range(8)]
    gain = torch.ones(width, dtype=BF16)

    def bare(x):
        for weights in layers:
            for weight in weights:
                x = F.linear(x[:, : weight.shape[1]], weight)
        return x

    def with_norms(x):
        for qkv, out, up, down in layers:
            x = x + F.linear(F.linear(F.rms_norm(x, (width,), gain), qkv)[:, :width], out)
            gate, value = F.linear(F.rms_norm(x, (width,), gain), up).chunk(2, dim=1)
            x = x + F.linear(F.silu(gate) * value, down)
        return x

    for batch in (1, 8, 32, 128):
        x = torch.randn(batch, width, dtype=BF16)
        yield f"bare, batch {batch}", functools.partial(bare, x), True
        yield f"with norms, batch {batch}", functools.partial(with_norms, x), True


def public_model(name, layers, compiles):
    flags = dict.fromkeys(("tiny", "checkpoint", "flex", "fsdp", "lora"), False)
    model, step = getattr(models, name)(types.SimpleNamespace(layers=layers, **flags))
    yield "eager", functools.partial(step, model), False
    if compiles:
        yield "compiled", functools.partial(step, torch.compile(model)), False


def captured(step):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    return lambda: graph.replay() or result


def seconds(step, repeats=1):
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(repeats):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / repeats


def seeded(step):
    torch.manual_seed(0)
    return step().float().clone()


def compare(fetcher, step, in_graph):
    """Returns the columns of one row, and below it the products that were left to PyTorch."""
    for repeats in 1, 6:  # The second round is for plans that are on trial.
        seconds(step, repeats)
        settle(fetcher)
    before = fetcher.coverage.served, fetcher.coverage.gemms, fetcher.coverage.reasons()
    ours = captured(step) if in_graph else step
    result = seeded(ours)
    settle(fetcher)
    served, products = fetcher.coverage.served - before[0], fetcher.coverage.gemms - before[1]
    left = fetcher.coverage.reasons() - before[2]
    planned = served + sum(calls for (_, reason), calls in left.items() if "as fast" in reason)
    with pytorch_alone(fetcher):
        theirs = captured(step) if in_graph else step
        expected = seeded(theirs)
        once = seconds(theirs)

    repeats = max(1, round(SAMPLE_SECONDS / once))
    samples = [], []
    for turn in range(max(LEAST_ROUNDS, round(SECONDS_PER_MODEL / (2 * repeats * once)))):
        for side in (turn % 2, 1 - turn % 2):
            if side == 0:
                samples[0].append(seconds(ours, repeats))
            else:
                with pytorch_alone(fetcher):
                    samples[1].append(seconds(theirs, repeats))
    ratio = statistics.median(b / a for a, b in zip(*samples, strict=True))
    error = (result - expected).norm() / expected.norm()
    why = (f"\n{'':4}{calls} x {name}: {reason}" for (name, reason), calls in left.items())
    return (
        f"{statistics.median(samples[1]) * 1e3:11.3f}{ratio:7.3f}{products:9}"
        f"{planned / products:8.0%}{served / products:7.0%}{error:10.1e}{''.join(why)}"
    )


def run_case(name, make_steps, all_built, turn):
    steps = []
    try:
        torch.manual_seed(0)
        with torch.device("cuda"):
            steps = list(make_steps())
        for _, step, _ in steps:
            seconds(step)
        fetcher = PlanFetcher()
    except Exception:
        traceback.print_exc()
        steps.clear()
    torch.cuda.empty_cache()  # Together, the models would not fit on a smaller GPU.
    all_built.wait()
    with turn:
        for variant, step, in_graph in steps:
            print(f"{f'{name}, {variant}':40}{compare(fetcher, step, in_graph)}", flush=True)
    sys.exit(not steps)


def main():
    public = ["llama", "qwen", "convnext", "bert"]
    public += ["flux"] * all(map(importlib.util.find_spec, ("diffusers", "cache_dit")))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", help="gpt2, bert-mlm, llama-8b, mlp, moe or of models.py"
    )
    parser.add_argument("--layers", type=int, help="for models.py, instead of the real depth")
    parser.add_argument("--eager", action="store_true", help="compile none of models.py")
    args = parser.parse_args()
    cases = {
        "gpt2": functools.partial(language_training, "gpt2", 16, 1024),
        "bert-mlm": functools.partial(language_training, "bert", 64, 512),
        "llama-8b": llama_decode,
        "mlp": small_mlp,
        "moe": mixture_of_experts,
    } | {
        each: functools.partial(public_model, each, args.layers, not args.eager) for each in public
    }
    cases = {name: cases[name] for name in args.models or cases}

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {os.cpu_count()} cores\n")
    columns = f"{'PyTorch ms':>11}{'ratio':>7}{'products':>9}{'planned':>8}{'ours':>7}{'error':>10}"
    print(f"{'model':40}{columns}", flush=True)
    context = multiprocessing.get_context("spawn")
    all_built, turn = context.Barrier(len(cases)), context.Lock()
    with gpu_daemon() as daemon:
        os.environ["KERNCACHE_ENDPOINT"] = daemon.endpoint
        jobs = [context.Process(target=run_case, args=(*c, all_built, turn)) for c in cases.items()]
        for job in jobs:
            job.start()
        for job in jobs:
            job.join()
    sys.exit(any(job.exitcode for job in jobs))


if __name__ == "__main__":
    main()
