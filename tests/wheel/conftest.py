import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def wheel():
    if "WHEEL" not in os.environ:
        pytest.skip("is for `tests/run.sh wheel`")
    return Path(os.environ["WHEEL"]).resolve()


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    """A directory with the wheel's files."""
    target = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.check_call([*pip, "--target", target, wheel])
    return target
