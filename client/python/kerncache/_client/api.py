"""The public client: gets, puts and leases of values of one's own."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kerncache._client.transport import Fields, Key, Transport
from kerncache._errors import Error
from kerncache.v1 import cache_pb2 as pb


class Client:
    """A daemon's cache. Thread-safe. A miss is None; a failure raises `kerncache.Error`.

    Puts go to `namespace`; gets try `read_namespaces` first. A call gives up when the daemon has
    been silent for `timeout` seconds. Each argument defaults to the environment variable of its
    name, such as KERNCACHE_ENDPOINT. A variable that cannot be parsed raises ValueError, or, if
    only connecting shows it, `kerncache.Error`.
    """

    _strict = True

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        namespace: str | None = None,
        read_namespaces: Sequence[str] | None = None,
        timeout: float | None = None,
    ) -> None:
        self._transport = Transport(
            endpoint,
            namespace=namespace,
            read_namespaces=read_namespaces,
            timeout=timeout,
            strict=self._strict,
        )

    def get(self, key: Key, *, or_shared: bool = False, fields: Fields = None) -> bytes | None:
        """Returns plain bytes. `fields` serve only to explain a miss, in `kerncache why`."""
        return _plain(key, self.get_files(key, or_shared=or_shared, fields=fields))

    def get_files(
        self, key: Key, *, or_shared: bool = False, fields: Fields = None
    ) -> dict[str, bytes] | None:
        """Returns a value's files by path."""
        value = self._transport.fetch(self._transport.request(key, fields, or_shared))
        return value.files if value else None

    def get_many(self, keys: Iterable[Key], *, or_shared: bool = False) -> list[bytes | None]:
        """Does a `get` for each key, in far fewer round trips if the values are small."""
        keys = list(keys)
        requests = [self._transport.request(key, None, or_shared) for key in keys]
        values = self._transport.fetch_many(requests)
        return [_plain(k, v.files if v else None) for k, v in zip(keys, values, strict=True)]

    def put(
        self,
        key: Key,
        value: bytes | Mapping[str, bytes],
        *,
        cost: float = 0.0,
        fields: Fields = None,
    ) -> None:
        """Stores plain bytes, or files by path, that took `cost` seconds to make."""
        files = value if isinstance(value, Mapping) else {"": value}
        self._transport.store(self._transport.key(key), files, cost, fields)

    def delete(self, key: Key) -> bool:
        """Removes an entry, and returns whether there was one."""
        return self._transport.delete(self._transport.key(key))

    def list_keys(self, *, kind: str = "", prefix: str = "") -> Iterator[Key]:
        """Lists the client's namespace or, if it was given none, all that the caller may read."""
        for key in (entry.key for entry in self._transport.entries(kind, prefix)):
            rank = key.rank if key.HasField("rank") else None
            yield Key(key.name, kind=key.kind, config_hash=key.config_hash, rank=rank)

    @contextlib.contextmanager
    def lease(
        self, key: Key, *, max_wait: float = 300.0, per_thread: bool = False
    ) -> Iterator[bool]:
        """Lets one process at a time make a missing value, and has the others wait for it.

        Yields True if the caller should make and put the value, and False if it is stored. A
        thread does not wait for another of its process, unless both ask `per_thread`. They must
        then not wait for anything else while they hold the lease.
        """
        lookup = self._transport.request(key)
        lease = self._transport.lease(lookup, max_wait, lambda holder: None, per_thread=per_thread)
        with lease as state:
            yield state != pb.LeaseEvent.READY

    def close(self) -> None:
        """Ends the connection and its leases."""
        self._transport.connection.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class LenientClient(Client):
    """For code that runs inside a job unasked: a bad variable is a warning, not an error."""

    _strict = False


def _plain(key: Key, files: dict[str, bytes] | None) -> bytes | None:
    if files is not None and "" not in files:
        raise Error("FAILED_PRECONDITION", f"{key.name} is a set of files: use get_files()")
    return None if files is None else files[""]
