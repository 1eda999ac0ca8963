"""Stored frames, and the small edits that a reader must notice or may ignore."""

import random
from pathlib import Path

import pytest
import tomllib
from kerncache._tools.torch import internals

EDITS = tomllib.loads(Path(__file__).with_name("edits.toml").read_text())


def traced(reports):
    return {name for name, report in reports.items() if report["traced"]}


@pytest.mark.timeout(1200)  # It compiles each of some hundred cases up to three times.
@pytest.mark.every_release
def test_each_edit_is_noticed_ignored_or_refused(run_cases, reasons):
    noticed, harmless, refused = (EDITS[each] for each in ("noticed", "harmless", "refused"))
    if internals.DDP.lacks():
        refused["ddp"] = "# bypasses\n" + harmless.pop("ddp")
    if internals.EARLY_BACKWARD.lacks():
        refused["backward_never_runs"] = "# could not store\n" + harmless.pop("backward_never_runs")
    cases = noticed | harmless | refused
    first, edited, again = (run_cases(cases, version) for version in (0, 1, 0))
    assert traced(first) == cases.keys()
    assert traced(edited) == noticed.keys() | refused.keys()
    assert traced(again) == refused.keys()
    # Skipping changes nothing about when Dynamo compiles again.
    assert first["recompiles"]["traced"] == 3
    # Nor does it change what Dynamo counts and reports. DDP's first call has frames of its own.
    del first["ddp"]["counts"]["frames"], again["ddp"]["counts"]["frames"]
    assert {n: r["counts"] for n, r in again.items()} == {n: r["counts"] for n, r in first.items()}
    lines = [each["comments"]["counts"]["graph_breaks"][1][-1][0] for each in (first, edited)]
    assert lines[1] == lines[0] + 3

    found = reasons()
    for name, text in refused.items():
        words = text.splitlines()[0].removeprefix("# ")
        module = "torch.optim." if name == "own_optimizer" else f"case_{name}."
        assert any(module in frame and words in why for frame, why in found), name
    assert any(why == "L['self']._modules['child'].beta differs" for _, why in found)


# Each is a place in a model, and what may stand there.
PLACES = {
    "activation": ["nn.Tanh()", "nn.ELU(0.5)", "nn.ELU(2.0)", "torch.sin", "helper", "Gate()"],
    "helper": ["x * 2", "x * 3", "x + K", "x.flip(0)", "abs(x)"],
    "gate": ["x * self.gain", "x * GAINS['a']", "x * GAINS.get('b', 4)", "x + self.training"],
    "gain": ["2", "2.5", "True"],
    "constant": ["1", "7", "0.5"],
    "table": ["{'a': 2}", "{'a': 3}", "{'a': 2, 'b': 5}"],
    "layers": ["1", "2"],
    "middle": ["pass", "torch._dynamo.graph_break()", "x = helper(x)", "x = x.t()"],
    "last": [
        "pass",
        "f.eval()",
        "f.layers[0].register_forward_hook(lambda module, args, y: y + 1)",
        "Gate.forward = lambda self, x: -x",
        "f.layers[-1] = Holder(torch.cos)",
        "abs = torch.exp",
    ],
}
MODEL = """
K, GAINS = {constant}, {table}
def helper(x): return {helper}
class Gate(nn.Module):
    gain = {gain}
    def forward(self, x): return {gate}
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Holder({activation}) for _ in range({layers}))
        self.gate = Gate()
    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        {middle}
        return self.gate(helper(x))
f = Model()
{last}
"""


def test_random_edits_never_change_an_answer(run_cases):
    """Each job finds the frames of all the earlier ones."""
    rng = random.Random(19)
    models = [{place: rng.choice(forms) for place, forms in PLACES.items()} for _ in range(6)]
    answers = set()
    for _ in range(4):
        reports = run_cases({f"m{n}": MODEL.format(**each) for n, each in enumerate(models)})
        answers |= {tuple(report["eager"]) for report in reports.values()}
        for model in models:
            place = rng.choice(list(PLACES))
            model[place] = rng.choice([each for each in PLACES[place] if each != model[place]])
    assert len(answers) > 2 * len(models)
