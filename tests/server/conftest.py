import shutil

import pytest
from support.bucket import SeaweedFs


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A real S3 store."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed`")
    store = SeaweedFs(tmp_path_factory.mktemp("seaweedfs"))
    try:
        store.start()
        yield store
    finally:
        store.kill()
