import subprocess

import pytest
from support.daemon import BIN_DIR


@pytest.fixture(scope="session")
def build():
    """Makes a target, and returns the build directory."""
    if not (BIN_DIR.parent / "CMakeCache.txt").exists():
        pytest.skip("needs a build directory")

    def make(target):
        subprocess.check_call(["cmake", "--build", BIN_DIR.parent, "--target", target])
        return BIN_DIR.parent

    return make
