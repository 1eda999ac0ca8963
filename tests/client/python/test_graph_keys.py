"""What tells graphs apart, for hardware that the tests do not have."""

import types

import pytest
import torch
from kerncache._tools.torch.keys import (
    graph_environment,
    key_details,
    names_local_directory,
    tuning_environment,
    without_device_index,
)
from torch._inductor.codecache import compiled_fx_graph_hash
from torch._inductor.codegen.cuda.device_op_overrides import CUDADeviceOpOverrides
from torch._inductor.runtime.hints import DeviceProperties
from torch._subclasses import FakeTensorMode


@pytest.fixture
def environments_on(monkeypatch):
    """Returns the environments of graphs and of timings, given GPUs and the index of one."""

    def on(models, current=0):
        devices = [types.SimpleNamespace(name=name, multi_processor_count=132) for name in models]
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(devices))
        monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
        monkeypatch.setattr(torch.cuda, "get_device_properties", devices.__getitem__)
        return graph_environment(), tuning_environment()

    return on


def test_the_gpus_model_counts_and_its_index_does_not(environments_on):
    graphs, timings = environments_on(["H100"])
    assert environments_on(["H100", "H100"], current=1) == (graphs, timings)
    for other in (environments_on(["H200"]), environments_on(["H100", "H200"], current=1)):
        assert other[0] != graphs
        assert other[1] != timings


def test_the_world_size_counts_for_graphs_only(environments_on, monkeypatch):
    graphs, timings = environments_on(["H100"])
    monkeypatch.setenv("WORLD_SIZE", "8")
    assert environments_on(["H100"])[0] != graphs
    assert environments_on(["H100"])[1] == timings
    assert "world_size" not in graph_environment(for_all_ranks=True)


def test_jobs_on_different_devices_have_different_graphs():
    """The config hash leaves the device to Inductor's key."""

    def key_on(device):
        with FakeTensorMode():
            inputs = [torch.empty(4, device=device)]
        return compiled_fx_graph_hash(torch.fx.symbolic_trace(lambda x: x + 1), inputs, {}, [])

    assert key_on("cuda:0")[0] != key_on("cuda:1")[0]


def test_generated_source_is_the_same_on_every_device():
    def source(index, multiprocessors=132):
        ops = CUDADeviceOpOverrides()
        return without_device_index(f"""
            {DeviceProperties("cuda", index, multiprocessors, 90)!r}
            rand_strided((8,), (1,), device='cuda:{index}')
            with {ops.device_guard(index)}:
                {ops.set_device(index)}
                stream{index} = get_raw_stream({index})
        """)

    assert source(0) == source(1) == source(12) != source(0, multiprocessors=114)


def test_tritons_settings_count_for_the_graphs_that_hold_its_kernels(environments_on, monkeypatch):
    graphs, _ = environments_on(["H100"])
    monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")
    assert environments_on(["H100"])[0] != graphs


def test_code_that_needs_the_makers_directory_is_noticed(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    assert not names_local_directory(f"# kernel path: {tmp_path}/k.py\n  // {tmp_path}\ncall()")
    assert names_local_directory(f'kernel = loadKernel("{tmp_path}/k.cubin");')
    assert names_local_directory(f'#include "{tmp_path}/k.h"')


def test_explanations_hold_no_text_from_the_job():
    details = key_details(
        [
            "[aaa] gm: def forward():\n    return 'hunter2'",
            "[bbb] inductor_config[url]: redis://user:hunter2@host",
            "[ccc] inductor_config[max_autotune]: True",
            "[ddd] inductor_config[dce]: False",
        ]
    )
    assert details.keys() == {"graph", "inductor.url", "inductor.max_autotune"}
    assert "hunter2" not in str(details)
