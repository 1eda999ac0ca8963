"""Public models at their real depth, with random weights and narrower layers, which know no cache.

Needs transformers; `flux` needs diffusers and cache-dit, `convnext` timm, and `--lora` peft. The
last line printed is JSON: the time from torch.compile to the first result, and its distance from
eager's.
"""

import argparse
import json
import os
import resource
import time

import torch
import torch.distributed as dist
from torch._dynamo.utils import compilation_time_metrics, counters

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32


def decoder_sizes(args, layers, width):
    width = 64 if args.tiny else width
    return {
        "vocab_size": 300 if args.tiny else 32000,
        "hidden_size": width,
        "intermediate_size": 3 * width,
        "num_hidden_layers": args.layers or layers,
        "num_attention_heads": 4 if args.tiny else 16,
        "num_key_value_heads": 2 if args.tiny else 4,
    }


def training(model, loss_of):
    def step(run):
        model.zero_grad()
        loss = loss_of(run)
        loss.backward()
        grads = [p.grad for p in model.parameters() if p.grad is not None]
        grads = [g.to_local() if hasattr(g, "to_local") else g for g in grads]
        return torch.stack([loss.detach().float(), torch.nn.utils.get_total_norm(grads).float()])

    return model, step


def decoding(model):
    """One token after an eager prefill, with a static cache."""
    from transformers import StaticCache

    ids, cache = torch.randint(300, (2, 33)), StaticCache(config=model.config, max_cache_len=64)

    @torch.no_grad()
    def step(run):
        cache.reset()
        model(ids[:, :32], past_key_values=cache)
        return run(ids[:, 32:].contiguous(), past_key_values=cache).logits.clone()

    return model, step


def language_training(args, model):
    ids = torch.randint(300, (2, 16 if args.tiny else 512))
    if args.checkpoint:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if args.flex:
        model.set_attn_implementation("flex_attention")
    if args.fsdp:
        from torch.distributed.fsdp import fully_shard

        for part in (*model.model.layers, model):
            fully_shard(part)
    if args.lora:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    return training(model, lambda run: run(ids, labels=ids).loss)


def llama(args):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(**decoder_sizes(args, 32, 2048))
    return decoding(LlamaForCausalLM(config).to(DTYPE).eval())


def qwen(args):
    from transformers import Qwen3Config, Qwen3ForCausalLM

    config = Qwen3Config(**decoder_sizes(args, 28, 1024), use_cache=False)
    return language_training(args, Qwen3ForCausalLM(config).to(DTYPE))


def flux(args):
    import cache_dit
    from diffusers import FluxTransformer2DModel

    cache_dit.set_compile_configs()
    layers, tokens = args.layers or 19, 16 if args.tiny else 1024
    model = FluxTransformer2DModel(
        num_layers=layers,
        num_single_layers=2 * layers,
        num_attention_heads=1 if args.tiny else 8,
        joint_attention_dim=256,
        pooled_projection_dim=64,
    )
    inputs = {
        "hidden_states": torch.randn(1, tokens, 64, dtype=DTYPE),
        "encoder_hidden_states": torch.randn(1, 128, 256, dtype=DTYPE),
        "pooled_projections": torch.randn(1, 64, dtype=DTYPE),
        "timestep": torch.full((1,), 0.5, dtype=DTYPE),
        "img_ids": torch.zeros(tokens, 3),
        "txt_ids": torch.zeros(128, 3),
    }
    return model.to(DTYPE).eval(), torch.no_grad()(lambda run: run(**inputs).sample.clone())


def convnext(args):
    import timm

    model = timm.create_model("test_convnext" if args.tiny else "convnext_tiny").to(DTYPE)
    images = torch.randn((2, 3, 64, 64) if args.tiny else (16, 3, 224, 224), dtype=DTYPE)
    labels = torch.randint(1000, (len(images),))
    return training(
        model, lambda run: torch.nn.functional.cross_entropy(run(images).float(), labels)
    )


def bert(args):
    """Two lengths, so that the second compile has dynamic shapes."""
    from transformers import BertConfig, BertModel

    width = 48 if args.tiny else 768
    config = BertConfig(
        num_hidden_layers=args.layers or 12, hidden_size=width, intermediate_size=4 * width
    )
    batches = [torch.randint(300, (4, length)) for length in (40, 72)]

    @torch.no_grad()
    def step(run):
        return torch.cat([run(ids).last_hidden_state.clone() for ids in batches], dim=1)

    return BertModel(config).to(DTYPE).eval(), step


def join_group():
    """Joins torchrun's group, or forms one alone. Gloo lets several ranks share one GPU."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if "MASTER_ADDR" in os.environ:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def timed(call):
    started = time.perf_counter()
    result = call()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return result, time.perf_counter() - started


def main(*models):
    builders = {model.__name__: model for model in models}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=builders)
    parser.add_argument("--mode", help="torch.compile's mode")
    parser.add_argument("--backend", default="inductor")
    parser.add_argument("--layers", type=int, help="instead of the real depth")
    parser.add_argument("--tiny", action="store_true", help="narrow enough for a CPU")
    parser.add_argument("--ddp", action="store_true", help="for the models that train")
    for option in ("checkpoint", "flex", "fsdp", "lora"):
        parser.add_argument(f"--{option}", action="store_true", help="for language training")
    args = parser.parse_args()

    if args.ddp or args.fsdp:
        join_group()
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model, step = builders[args.model](args)
    expected, _ = timed(lambda: step(model).float())
    if args.ddp:
        if args.tiny:  # Dynamo refuses buckets that are smaller than the first one.
            torch.distributed._DEFAULT_FIRST_BUCKET_BYTES = 1 << 15
        model = torch.nn.parallel.DistributedDataParallel(
            model, bucket_cap_mb=0.05 if args.tiny else 25
        )
    compiled, wrapping = timed(lambda: torch.compile(model, mode=args.mode, backend=args.backend))
    result, first = timed(lambda: step(compiled).float())

    def counts(group, prefix):
        return {
            k.removeprefix(prefix): n for k, n in counters[group].items() if k.startswith(prefix)
        }

    phases = {name: round(sum(times), 1) for name, times in compilation_time_metrics.items()}
    report = {
        "first_s": round(wrapping + first, 2),
        "steady_ms": round(1e3 * min(timed(lambda: step(compiled))[1] for _ in range(5)), 2),
        "err": round(float((result - expected).norm() / expected.norm()), 5),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
        "graphs_traced": len(compilation_time_metrics.get("bytecode_tracing", ())),
        "fx": counts("inductor", "fxgraph_cache_"),
        "aot": counts("aot_autograd", "autograd_cache_"),
        "phases": {name: seconds for name, seconds in phases.items() if seconds > 0.05 * first},
    }
    print(json.dumps(report) + "\n", end="")  # One write, since torchrun's ranks share the file.


if __name__ == "__main__":
    main(llama, qwen, flux, convnext, bert)
