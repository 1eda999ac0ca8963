"""Replacing the paths in a serialized XLA executable."""

import random
import zlib

from google.protobuf.internal.encoder import _VarintBytes
from kerncache._tools.jax.locations import find_locations, relocate


def field(number, *parts):
    content = b"".join(parts)
    return _VarintBytes(number << 3 | 2) + _VarintBytes(len(content)) + content


def executable(paths, code=b"\x7fELF"):
    numbers = b"\x08\xff\x01" + b"\x11" + bytes(8) + b"\x1d" + bytes(4)
    table = field(17, *(field(1, path.encode()) for path in paths), field(2, b"step"))
    return b"\x03abc" + field(1, field(1, numbers, table, numbers), field(4, code))


def test_any_paths_become_the_readers():
    rng = random.Random(0)
    for _ in range(300):
        names = sorted({"/" + "a" * rng.randrange(1, 200) + ".py" for _ in range(8)})
        # They overlap, so paths also stay, and change places.
        old, new = (rng.sample(names, 3) for _ in range(2))
        assert relocate(executable(old), old, new) == executable(new)


def test_a_path_that_might_remain_makes_a_miss():
    old, new = ["/old.py"], ["/new.py"]
    for code in (b"/old.py", b"\x7fELF/old.py", field(9, b"/old.py")):
        assert relocate(executable(old, code), old, new) is None
    packed = zlib.compress(executable(old, bytes(500)) * 9)
    assert b"/old.py" not in packed
    assert relocate(packed, old, new) is None
    assert relocate(packed, old, old) == packed
    assert relocate(executable(old)[:-3], old, new) is None


def test_all_but_the_paths_count():
    def program(first="/a.py", second="/b.py", line=4, scope="step"):
        return f'loc("{first}":{line}:2 to :9) loc("{second}":1:1) loc("{scope}"(#loc1))'

    usual, moved = find_locations(program()), find_locations(program("/c.py", "/d.py"))
    assert (moved.digest, moved.paths) == (usual.digest, ["/c.py", "/d.py"])
    edits = [{"line": 5}, {"scope": "/other"}, {"second": "/a.py"}, {"first": "relative.py"}]
    assert usual.digest not in {find_locations(program(**each)).digest for each in edits}
