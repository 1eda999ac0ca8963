"""The Python client, driven by lines on standard input. test_conformance.py lists the commands."""

import contextlib
import functools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kerncache
from kerncache import Key


def pattern(size: int) -> bytes:
    return (bytes(range(251)) * (size // 251 + 1))[:size]


class Driver:
    def __init__(self) -> None:
        self.leases = contextlib.ExitStack()

    @functools.cached_property
    def client(self) -> kerncache.Client:
        client = kerncache.Client()
        lease = client._transport.lease

        def lease_and_record_waits(lookup, max_wait, on_wait, **options):
            return lease(lookup, max_wait, lambda holder: Path("waiting").touch(), **options)

        client._transport.lease = lease_and_record_waits  # `Client.lease` takes no callback.
        return client

    def timeout(self) -> str:
        return f"{self.client._transport.connection.timeout:g}"

    def put(self, name: str, size: str) -> str:
        self.client.put(Key(name), pattern(int(size)))
        return "ok"

    def get(self, name: str) -> str:
        if (value := self.client.get(Key(name))) is None:
            return "miss"
        return str(len(value)) if value == pattern(len(value)) else "wrong bytes"

    def threads(self, name: str, count: str) -> str:
        with self.client, ThreadPoolExecutor(int(count)) as pool:
            return " ".join(pool.map(self.get, [name] * int(count)))

    def batch(self, name: str, count: str) -> str:
        values = self.client.get_many([Key(name)] * int(count))
        return f"{len(values) - values.count(None)} hits"

    def delete(self, name: str) -> str:
        return "ok" if self.client.delete(Key(name)) else "miss"

    def lease(self, name: str, max_wait: str, party: str = "") -> str:
        options = {"per_thread": True} if party == "per-thread" else {}
        lease = self.client.lease(Key(name), max_wait=float(max_wait), **options)
        thread = self.leases.enter_context(ThreadPoolExecutor(1))
        return "make" if thread.submit(self.leases.enter_context, lease).result() else "stored"

    def release(self) -> str:
        self.leases.close()
        return "ok"


def serve() -> None:
    driver = Driver()
    with driver.leases:
        for line in sys.stdin:
            command, *arguments = line.split()
            try:
                answer = getattr(driver, command)(*arguments)
            except kerncache.Error as error:
                answer = f"{error.code}: {error}"
            except ValueError as error:
                answer = f"INVALID_ARGUMENT: {error}"
            print(answer, flush=True)


serve()
