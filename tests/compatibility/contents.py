"""What the fixtures hold. make.py writes this, and the tests expect it."""

import dataclasses
import hashlib
from pathlib import Path

from kerncache.v1 import cache_pb2 as pb

# Named for the format of the database. Format 2 also has runs, labels and a plan for a range.
FORMAT_1, FORMAT_2 = (Path(__file__).with_name(f"format-{number}") for number in (1, 2))
YEAR = 365 * 86400


def noise(size: int) -> bytes:
    return hashlib.shake_128(b"kerncache").digest(size)


@dataclasses.dataclass
class Sample:
    key: pb.Key
    # Path, type and bytes.
    files: list[tuple[str, str, bytes]]
    header: dict = dataclasses.field(default_factory=dict)

    def messages(self, files=None):
        files = self.files if files is None else files
        listed = [pb.File(path=path, type=kind, size=len(data)) for path, kind, data in files]
        header = pb.PutHeader(key=self.key, files=listed, **self.header)
        yield pb.PutRequest(header=header, data=b"".join(data for _, _, data in files))


def team(name, **parts):
    return pb.Key(**{"namespace": "team", "kind": "blob", "name": name} | parts)


def plain(data):
    return [("", "REGULAR", data)]


SAMPLES = [
    Sample(team("empty"), plain(b"")),
    Sample(team("within its record"), plain(b"small"), {"pinned": True}),
    Sample(team("a raw chunk"), plain(noise(3000)), {"cost": {"seconds": 90, "nanos": 5000}}),
    Sample(team("three compressed chunks"), plain(noise(251) * 10_000)),
    Sample(team("größe/\N{SNOWMAN}"), plain(b"x"), {"lifetime": {"seconds": 99 * YEAR}}),
    Sample(team("graph", kind="fx_graph", config_hash="h"), plain(b"for all ranks")),
    Sample(team("graph", kind="fx_graph", config_hash="h", rank=0), plain(noise(3000))),
    Sample(team("graph", kind="fx_graph", config_hash="h", rank=2**32 - 1), plain(b"the last")),
    Sample(
        team("tree", kind="snapshot", rank=1),
        [
            ("bin/tool", "EXECUTABLE", b"#!/bin/sh\n"),
            ("data/large", "REGULAR", b"kernel " * 1000),
            ("data/nothing", "REGULAR", b""),
            ("hollow", "DIRECTORY", b""),
        ],
        {"fields": {"gpu": "H100", "torch": "2.11"}, "cost": {"seconds": 7}},
    ),
    # Put one at a time, from the last.
    Sample(
        team("variants", kind="aot_autograd"),
        [("new", "REGULAR", b"3"), ("middle", "REGULAR", noise(2000)), ("old", "REGULAR", b"1")],
        {"max_variants": 3},
    ),
]
# In the data directory alone.
UNSENT = Sample(team("put while the bucket was down"), plain(b"late"))
PRIVATE = Sample(pb.Key(namespace="alice", kind="triton", name="kernel"), plain(noise(3000)))
DELETED = Sample(team("deleted"), plain(noise(5000)))

# From format 2 on: a run with this label reads these samples, and misses one name.
LABEL, LABELLED, MISSED = "nightly", SAMPLES[1:3], "never stored"
