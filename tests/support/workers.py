"""Runs the programs in tests/workloads as workers, and reports what each really did."""

import collections
import contextlib
import dataclasses
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.daemon import REPOSITORY, clean_environment

WORKLOADS = REPOSITORY / "tests/workloads"
PROBE = REPOSITORY / "tests/support/probe"
# Has a test's worker shut down as a user's does, so that a fault in a destructor would show.
WHOLE_EXIT = {"PROBE_QUICK_EXIT": ""}


def through_kerncache(daemon):
    """The variables that `kerncache run` sets."""
    return {"KERNCACHE_ENABLE": "1", "KERNCACHE_ENDPOINT": daemon.endpoint}


def through_redis(socket):
    """The variables with which stock PyTorch uses a Redis server."""
    return {
        "TORCHINDUCTOR_REDIS_URL": f"unix://{socket}",
        "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "1",
        "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "1",
        "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE": "1",
    }


def copy_entries(source, target, **selection):
    """Gives one client's namespace the entries of another's, which are slow to make again."""
    for key in source.list_keys(**selection):
        value = source._transport.fetch(source._transport.request(key))
        target.put(key, value.files, fields=value.entry.fields)


@dataclasses.dataclass
class Outcome:
    report: dict  # The last line that the worker printed.
    stderr: str
    events: dict[str, list[str]]  # By the names in probe/sitecustomize.py.
    seconds: float  # From its start until `finish` saw it end.

    @property
    def work(self):
        """Counts all that a cache could have spared the worker."""
        return {
            name: len(found) for name, found in self.events.items() if found and name != "winners"
        }

    @property
    def seconds_saved(self):
        """As the worker's last line claims."""
        claim = re.search(r"([\d.]+) s of compiling saved", self.stderr)
        return float(claim[1]) if claim else 0.0

    @property
    def messages(self):
        lines = self.stderr.splitlines()
        return [
            line.removeprefix("kerncache: ") for line in lines if line.startswith("kerncache: ")
        ]


class Worker:
    """A running workload, whose local caches are all inside `directory`."""

    def __init__(self, directory, workload, *args, env, prefix=(), python=sys.executable):
        self.directory = Path(directory)
        (self.directory / "tmp").mkdir(parents=True, exist_ok=True)
        self._output = Path(tempfile.mkdtemp(prefix="output-", dir=self.directory))
        variables = {
            "TORCHINDUCTOR_CACHE_DIR": self.directory / "inductor",
            "TRITON_HOME": self.directory,
            "TMPDIR": self.directory / "tmp",
            "PROBE_LOG": self._output / "events",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(PROBE), os.getenv("PYTHONPATH")])),
            **env,
        }
        (self._output / "events").touch()
        self._started = time.monotonic()
        with open(self._output / "stdout", "w") as out, open(self._output / "stderr", "w") as err:
            self.process = subprocess.Popen(
                [str(part) for part in (*prefix, python, WORKLOADS / workload, *args)],
                env=clean_environment() | {name: str(value) for name, value in variables.items()},
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def stderr(self):
        return (self._output / "stderr").read_text()

    def finish(self, timeout=500):
        try:
            status = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            status = "a timeout"
        finally:
            self.kill()
        seconds = time.monotonic() - self._started
        assert status == 0, f"{self.process.args} ended with {status}:\n{self.stderr[-6000:]}"
        assert "Exception ignored" not in self.stderr, self.stderr[-6000:]  # As in a destructor.
        events = collections.defaultdict(list)
        for line in (self._output / "events").read_text().splitlines():
            event, subject = json.loads(line)
            events[event].append(subject)
        report = json.loads((self._output / "stdout").read_text().splitlines()[-1])
        return Outcome(report, self.stderr, events, seconds)

    def kill(self):
        """Ends the worker's subprocesses too."""
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Workers:
    """Starts workers, each with empty local caches unless it is given a `directory`."""

    def __init__(self, root, **env):
        self._root = Path(root)
        self._env = env
        self._started = []

    def start(self, workload, *args, env, directory=None, **options):
        directory = directory or tempfile.mkdtemp(prefix="worker-", dir=self._root)
        self._started.append(Worker(directory, workload, *args, env=self._env | env, **options))
        return self._started[-1]

    def run(self, *args, **options):
        return self.start(*args, **options).finish()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for worker in self._started:
            worker.kill()
