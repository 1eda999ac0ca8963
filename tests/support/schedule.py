"""A pytest plug-in that orders and groups the tests for xdist's `--dist loadgroup`."""

import pytest

# A worker pays for these once, so the tests of one file that use them stay together.
SHARED_WITHIN_A_FILE = {"build", "store"}
# Tests that use these take long. Left to the end, one of them would keep a single core busy.
SLOW = SHARED_WITHIN_A_FILE | {"worker_environment", "spawn"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SHARED_WITHIN_A_FILE.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    slow_files = {item.path for item in items if SLOW.intersection(item.fixturenames)}
    items.sort(key=lambda item: item.path not in slow_files)
