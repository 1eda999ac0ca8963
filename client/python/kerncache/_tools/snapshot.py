"""Shares a directory in which another tool keeps its own cache."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from kerncache import _environment
from kerncache._client import directories
from kerncache._client.transport import Key, Transport
from kerncache._report import tally, warn_on_error
from kerncache._session import Kind, refresh, session
from kerncache._tools.torch import internals, secrets, switches  # noqa: F401  Inductor's files may be saved.
from kerncache.v1 import cache_pb2 as pb

SNAPSHOT = Kind("snapshot", [internals.SWITCHES], switches.anything)


@contextlib.contextmanager
def snapshot(
    name: str,
    directory: str | os.PathLike[str],
    *,
    config_hash: str = "",
    rank: int | None = None,
    device: int | None = None,
) -> Iterator[bool]:
    """Restores `directory` if it is absent or empty, and yields whether it did.

    If the block ends without an exception, the directory is saved, unless it is just as it was
    restored. Trouble with the daemon or the directory costs a warning, never an exception.
    `config_hash` is the tool's own. `rank` and `device` default to those of this process.
    """
    state = _Snapshot(name, Path(directory), config_hash, rank, device)
    try:
        yield state.restore()
    finally:
        state.count_saving()
    state.save()


class _Snapshot:
    """Its key is the one that `kerncache snapshot` derives."""

    def __init__(
        self,
        name: str,
        directory: Path,
        config_hash: str,
        rank: int | None,
        device: int | None,
    ) -> None:
        if not name:
            raise ValueError("a snapshot needs a name")
        self._root = directory.resolve()
        # Such directories hold absolute paths and code for one device.
        self._fields = {
            "config": config_hash,
            "device": str(_device_index() if device is None else device),
            "root": str(self._root),
            "world_size": str(_environment.world_size()),
            **_environment.vector_extensions(),
            **_environment.installed_gpus(),
            **_environment.libc(),
        }
        lines = "".join(f"{field}={value}\n" for field, value in sorted(self._fields.items()))
        self._key = Key(
            name,
            kind=SNAPSHOT.name,
            config_hash=hashlib.sha256(os.fsencode(lines)).hexdigest(),
            rank=_environment.rank() if rank is None else rank,
        )
        self._started = time.monotonic()
        self._saved_before = tally.seconds_saved
        self._restored: pb.Entry | None = None
        self._cost = 0.0
        self._stored: bytes | None = None

    def restore(self) -> bool:
        with warn_on_error(f"restoring {self._root}"):
            if not (SNAPSHOT.enabled() and directories.is_empty(self._root)):
                return False
            if not refresh.since():
                self._restored = session.link.attempt(
                    lambda transport: directories.download(
                        transport, self._key, self._root, self._fields
                    )
                )
            if self._restored is None:
                session.accounts.count_miss()
                return False
            self._cost = self._restored.cost.ToMilliseconds() / 1000
            self._stored = directories.digest_of(self._root)
            return True
        return False

    def count_saving(self) -> None:
        """Call when the work that the directory spares would have been done."""
        if entry := self._restored:
            # The work's cost includes what a restored start does too, and what other hits spared.
            spent = time.monotonic() - self._started + tally.seconds_saved - self._saved_before
            session.accounts.count_hit(entry.key, self._cost - spent)

    def save(self) -> None:
        with warn_on_error(f"saving {self._root}"):
            if not SNAPSHOT.enabled() or directories.is_empty(self._root):
                return
            if directories.digest_of(self._root) == self._stored:
                return
            cost = max(self._cost, time.monotonic() - self._started)

            def store(transport: Transport, key: pb.Key) -> None:
                directories.upload(transport, key, self._root, cost, self._fields)

            if request := session.link.attempt(lambda transport: transport.request(self._key)):
                if refresh.since():
                    session.link.replace(request, store)
                else:
                    session.link.attempt(lambda transport: store(transport, request.key))


def _device_index() -> int:
    cuda = _environment.active_cuda()
    return int(cuda.current_device()) if cuda else _environment.launcher_setting("LOCAL_RANK", 0)
