"""Times gets that go to the bucket, against SeaweedFS on loopback. Needs `weed` on PATH."""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import kerncache
from support.bucket import SeaweedFs, node_options
from support.calls import MiB
from support.daemon import Daemon, wait_until

# Each is a label, a size and how many to time.
VALUES = [("200 B", 200, 200), ("100 KiB", 100 << 10, 200), ("4 MiB", 4 * MiB, 30)]


def median_ms(client, keys, found):
    times = []
    for key in keys:
        start = time.perf_counter()
        assert (client.get(key) is not None) == found
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def measure(writer, reader):
    source, client = writer.client(namespace="team"), reader.client(namespace="team")
    for label, size, count in VALUES:
        keys = [kerncache.Key(f"{label}/{number}") for number in range(count)]
        for key in keys:
            source.put(key, random.Random(key.name).randbytes(size))
        wait_until(lambda: (c := writer.counters())["remote_uploads"] == c["puts"], "the uploads")
        remote, local = median_ms(client, keys, True), median_ms(client, keys, True)
        print(f"{label}: remote hit {remote:.2f} ms, local hit {local:.2f} ms")
    absent = [kerncache.Key(str(number)) for number in range(200)]
    remote, local = median_ms(client, absent, False), median_ms(reader.client(), absent, False)
    print(f"remote miss {remote:.2f} ms, local miss {local:.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        store = SeaweedFs(Path(directory))
        try:
            store.start()
            options = node_options(Path(directory), store.endpoint, store.new_bucket())
            with Daemon(**options) as writer, Daemon(**options) as reader:
                measure(writer, reader)
        finally:
            store.kill()
