import dataclasses
import enum
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from kerncache import config_hash


class Mode(enum.Enum):
    FAST = 1


@dataclasses.dataclass
class Options:
    width: int


class Pass:
    def __init__(self, identity):
        self.identity, self.noise = identity, object()

    def uuid(self):
        return self.identity


def random_config(rng, depth=3):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice([None, "", "a", "b", "ab", b"a", 2, 3, 2.5])
    items = [random_config(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return items if rng.random() < 0.5 else dict(zip(rng.sample("abc", 3), items, strict=False))


def test_hashes_are_equal_exactly_when_configs_are():
    rng = random.Random(0)
    configs = [random_config(rng) for _ in range(400)]
    hashed = [(config, config_hash(config)) for config in configs]
    assert all((a == b) == (x == y) for a, x in hashed for b, y in hashed)


def test_look_alikes_differ():
    values = [1, 1.0, True, "1", b"1", Path("1"), [1], {1}, {1: 1}, Mode.FAST, Options(1), Pass(1)]
    values += [{"width": 1}, 0.0, -0.0, ["a", "b"], ["ab"], [["a"], "b"], [], {}, set(), None]
    assert len({config_hash(value) for value in values}) == len(values)


def test_is_the_same_in_every_process():
    config = {"b": {"x", "y", "z"}, "a": (1.5, None)}
    for seed in ("1", "2"):
        code = f"import kerncache; print(kerncache.config_hash({config}))"
        env = os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
        assert printed.strip() == config_hash(config)


def test_honours_uuid():
    assert config_hash([Pass("v1")]) == config_hash([Pass("v1")]) != config_hash([Pass("v2")])


def test_knows_torch_dtypes_and_refuses_tensors():
    import torch

    values = [torch.float16, torch.bfloat16, torch.device("cuda:0"), torch.device("cuda:1")]
    assert len({config_hash(value) for value in values}) == len(values)
    with pytest.raises(TypeError, match="Tensor"):
        config_hash(torch.ones(1))


@pytest.mark.parametrize("value", [object(), lambda: 0, Pass, Options, Pass(None), iter([])])
def test_names_a_value_without_a_stable_form(value):
    with pytest.raises(TypeError, match=r"config\['passes'\]\[1\]"):
        config_hash({"passes": [0, value]})


def test_refuses_a_cycle():
    config = []
    config.append(config)
    with pytest.raises(ValueError, match="contains itself"):
        config_hash(config)
