"""A worker that starts vLLM on a tiny Llama with random weights.

With --bare it leaves out the engine, which needs a build of vLLM for this machine's hardware, and
compiles a model of its own the way that vLLM does on a GPU: in pieces, split at an operator.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import torch

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 256,
    "max_position_embeddings": 64,
}


def generate(directory, overrides):
    from vllm import LLM, SamplingParams

    directory.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=directory, delete=False) as file:
        json.dump(LLAMA | overrides, file)
    os.replace(file.name, directory / "config.json")  # Another replica may be reading it.
    engine = LLM(
        str(directory),
        load_format="dummy",
        skip_tokenizer_init=True,
        max_num_batched_tokens=64,
        max_num_seqs=4,
        gpu_memory_utilization=0.1,
        kv_cache_memory_bytes=1 << 24,
    )
    sampling = SamplingParams(temperature=0, max_tokens=4, logprobs=0, detokenize=False)
    (result,) = engine.generate({"prompt_token_ids": [1, 2, 3]}, sampling, use_tqdm=False)
    return [result.outputs[0].token_ids, result.outputs[0].cumulative_logprob]


def run_bare(scale):
    from bare_model import Model
    from torch._inductor.cpu_vec_isa import pick_vec_isa
    from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
    from vllm.config import CompilationConfig, CompilationMode, VllmConfig, set_current_vllm_config
    from vllm.forward_context import set_forward_context
    from vllm.platforms import current_platform

    pieces = CompilationConfig(
        mode=CompilationMode.VLLM_COMPILE, splitting_ops=["example::boundary"], compile_sizes=[]
    )
    # For a CPU, this would insist on the engine's kernels, and turn the splitting off. The level
    # leaves out the fusions, which are for GPUs.
    with mock.patch.object(type(current_platform), "check_and_update_config"):
        config = VllmConfig(compilation_config=pieces, optimization_level=0)
    pick_vec_isa()  # vLLM loads the pieces in threads, whose race for this changes torch's flags.
    x = torch.linspace(-1, 1, 32).reshape(4, 8)
    with (
        set_current_vllm_config(config),
        set_forward_context(None, config),
        torch.no_grad(),
        # It names vLLM's native operators, which a build for GPUs cannot load without one.
        mock.patch.object(FixFunctionalizationPass, "__call__", lambda self, graph: None),
    ):
        model = Model(vllm_config=config, scale=scale)
        result = model(x)
        torch.testing.assert_close(result, model.forward(x))
    return result.tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="where to write the Llama's configuration")
    parser.add_argument("--overrides", type=json.loads, default={})
    parser.add_argument("--bare", action="store_true", help="needs a bare_model.py on the path")
    parser.add_argument("--scale", type=float, default=2.0)
    args = parser.parse_args()

    answer = run_bare(args.scale) if args.bare else generate(args.model, args.overrides)

    from vllm.compilation.counter import compilation_counter as counter

    counts = {"traced": counter.num_aot_compiles, "loaded": counter.num_aot_artifacts_loaded}
    print(json.dumps({"answer": answer, **counts}), flush=True)


if __name__ == "__main__":
    main()
