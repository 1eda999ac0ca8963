"""Leases, checks and switches for stored frames."""

import pickle

import pytest
from kerncache._session import record
from support.daemon import wait_until
from support.workers import through_kerncache

SIMPLE = {"simple": "def f(x): return x.sin() * 2"}


def stalling(stall, model="def f(x): return x.sin() * 2"):
    """A case whose tracing waits while that file exists."""
    stall.touch()
    return f"""
import time
from torch._dynamo import callback_handler
def stall(*_):
    while os.path.exists({str(stall)!r}):
        time.sleep(0.05)
callback_handler.register_start_callback(stall)
{model}
"""


def test_workers_that_start_together_trace_once(daemon, start_cases, tmp_path):
    """None of them runs its backward before all have run their forward, as with a collective."""
    model = f"""
f = Holder(nn.Linear(4, 4))
def run(f):
    y = f(torch.ones(4)).sum()
    os.makedirs("{tmp_path}/arrived/" + str(os.getpid()), exist_ok=True)
    while len(os.listdir("{tmp_path}/arrived")) < 3: time.sleep(0.05)
    return torch.autograd.grad(y, f.parameters())
"""
    case = stalling(stall := tmp_path / "stall", model)
    started = [start_cases({"stalls": case}) for _ in range(3)]
    wait_until(lambda: sum(len(each.waiters) for each in daemon.leases()) == 2, "waiters", 200)
    stall.unlink()
    assert sorted(each.finish().report["case_stalls"]["traced"] for each in started) == [0, 0, 1]


def test_workers_do_not_take_turns_at_a_frame_that_cannot_be_stored(daemon, start_cases, tmp_path):
    """Each one's tracing ends only when all three are at it."""
    model = f"""
gain = torch.compiler.assume_constant_result(lambda: 2)
@torch.compiler.assume_constant_result
def meet():
    os.makedirs("{tmp_path}/arrived/" + str(os.getpid()), exist_ok=True)
    while len(os.listdir("{tmp_path}/arrived")) < 3: time.sleep(0.05)
    return 1
def f(x): return x * gain() * meet()
"""
    case = stalling(stall := tmp_path / "stall", model)
    started = [start_cases({"stalls": case}) for _ in range(3)]
    wait_until(lambda: sum(len(each.waiters) for each in daemon.leases()) == 2, "waiters", 200)
    stall.unlink()
    assert [each.finish(200).report["case_stalls"]["traced"] for each in started] == [1, 1, 1]


def test_workers_with_other_tensors_do_not_wait_for_each_other(daemon, start_cases, tmp_path):
    case = stalling(stall := tmp_path / "stall")
    started = [
        start_cases({"stalls": f"{case}def run(f): return [f(torch.ones({arguments}))]"})
        for arguments in ("2", "3", "2, dtype=torch.float64")
    ]
    wait_until(lambda: len(daemon.leases()) == 3, "a lease for each", 200)
    stall.unlink()
    assert [each.finish().report["case_stalls"]["traced"] for each in started] == [1, 1, 1]


@pytest.mark.every_release
def test_a_dynamic_frame_serves_a_job_that_begins_with_other_sizes(run_cases):
    start = "def f(x): return x.sin() * 2\ndef run(f):\n    x = torch.ones(«5|7»)\n"
    cases = {
        "marked": start + "    torch._dynamo.mark_dynamic(x, 0)\n    return [f(x)]",
        "by_option": start + "    return [f(x)]\nOPTIONS = {'dynamic': True}",
    }
    run_cases(cases)
    assert [each["traced"] for each in run_cases(cases, version=1).values()] == [0, 0]


# A graph break inside a mode keeps `Tensor.item` in a global, which the first such frame makes.
SHARED_GLOBAL = """
import sys, torch
if hasattr(torch._dynamo.config, "nested_graph_breaks"):
    torch._dynamo.config.nested_graph_breaks = True
torch.set_default_device("cpu")
def first(x): return x.sum().item(), x
def second(x): return x, x.max().item()
if "first" in sys.argv:
    torch.compile(first)(torch.ones(2))
print(torch.compile(second)(torch.ones(2))[1])
"""


@pytest.mark.every_release
def test_a_frame_needs_no_global_that_dynamo_made_for_another(daemon, workers, tmp_path):
    (script := tmp_path / "job.py").write_text(SHARED_GLOBAL)
    env = through_kerncache(daemon) | {"KERNCACHE_SKIP_TRACING": 1, "TORCHINDUCTOR_VEC_ISA_OK": 1}
    assert workers.run(script, "first", env=env).report == 1.0
    assert workers.run(script, env=env).report == 1.0


def test_a_check_traces_too_and_reports_a_difference(daemon, run_cases, start_cases, reasons):
    cases = SIMPLE | {"other": "def f(x): return x.cos() * 3"}
    run_cases(cases)
    assert run_cases(cases, KERNCACHE_SKIP_TRACING="check")["simple"]["traced"] == 1
    assert daemon.counters("frame")["hits"] == 2

    # One frame is made to call the other's graph.
    client = daemon.client()
    other, simple = sorted(client.list_keys(kind="frame"), key=lambda key: key.name)
    ((variant, content),) = client.get_files(simple).items()
    frame = pickle.loads(content)
    frame.graphs = pickle.loads(*client.get_files(other).values()).graphs
    client.put(simple, {variant: record.split(content)[1].append_to(pickle.dumps(frame))})
    checked = start_cases(SIMPLE, KERNCACHE_SKIP_TRACING="check").finish()
    assert checked.report["case_simple"]["compiled"] == checked.report["case_simple"]["eager"]
    (warning,) = checked.messages
    assert warning.startswith(f"--check replaces frame {simple.name}: it differs in its graphs;")
    assert any("in its graphs" in why for _, why in reasons())
    assert run_cases(SIMPLE)["simple"]["traced"] == 0  # The check has replaced it.


def test_a_check_passes_over_a_number_that_the_frame_never_uses(run_cases):
    cases = {"unused": "N = «3|4»\ndef f(x):\n    n = N\n    return x * 2"}
    run_cases(cases)
    assert run_cases(cases, version=1, KERNCACHE_SKIP_TRACING="check")["unused"]["traced"] == 1


def test_a_frame_is_traced_if_its_graph_is_gone_or_the_job_asks(daemon, run_cases, reasons):
    cases = SIMPLE | {
        "off": "OPTIONS = {'options': {'fx_graph_cache': False}}\ndef f(x): return x * 5",
        "forbids_recompiles": """
def f(x): return x * 7
def run(compiled):
    for dtype in (torch.float32, torch.float64):
        torch._dynamo.config.error_on_recompile = «False|True»
        try:
            compiled(torch.ones(2, dtype=dtype))
        except torch._dynamo.exc.RecompileError:
            return [torch.ones(1)]
    return [torch.ones(1) * «0|(compiled is f)»]
""",
    }
    run_cases(cases)
    assert [name for name, each in run_cases(cases).items() if each["traced"]] == ["off"]
    run_cases({"forbids_recompiles": cases["forbids_recompiles"]}, version=1)
    assert run_cases(SIMPLE, KERNCACHE_REFRESH=1)["simple"]["traced"] == 1

    daemon.cli("rm", "--all", "--kind", "fx_graph")
    assert run_cases(SIMPLE)["simple"]["traced"] == 1
    assert any("a graph that it calls is gone" in why for _, why in reasons())


def test_it_is_off_by_default_and_a_bad_setting_costs_one_warning(daemon, start_cases):
    assert start_cases(SIMPLE, KERNCACHE_SKIP_TRACING="").finish().messages == []
    (warning,) = start_cases(SIMPLE, KERNCACHE_SKIP_TRACING="yes").finish().messages
    assert "KERNCACHE_SKIP_TRACING: 'yes' is not" in warning
    assert list(daemon.client().list_keys(kind="frame")) == []
