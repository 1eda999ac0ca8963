"""Stands in for a container, with bubblewrap."""

import shlex
import shutil
import subprocess

import pytest

# No daemon of this machine's can be reached from inside, and no process outlives the command.
_READ_ONLY = shlex.split(
    "bwrap --ro-bind / / --dev /dev --proc /proc --tmpfs /run --tmpfs /tmp --tmpfs /var/tmp"
    " --unshare-net --unshare-pid --die-with-parent"
)


def sandbox(*options):
    """Returns the words that run a command on a read-only system, with an empty /tmp and /run."""
    if not shutil.which("bwrap") or subprocess.run([*_READ_ONLY, "true"]).returncode != 0:
        pytest.skip("needs bubblewrap, and the right to make namespaces")
    return [*_READ_ONLY, *map(str, options)]


def showing(*paths):
    """Returns the options that show these paths even if they are in /tmp."""
    return [word for path in paths for word in ("--ro-bind", path, path)]
