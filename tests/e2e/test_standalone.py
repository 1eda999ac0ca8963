"""Frameworks that save each graph themselves, through Inductor's `standalone_compile`."""

import pytest
from support.workers import through_kerncache


@pytest.mark.every_release
def test_a_result_can_be_saved_after_a_stored_one_proved_unusable(daemon, client, workers):
    env = through_kerncache(daemon) | {"TORCHINDUCTOR_VEC_ISA_OK": 1}
    first = workers.run("standalone.py", env=env)
    (key,) = client.list_keys(kind="fx_graph")
    client.delete(key)
    second = workers.run("standalone.py", env=env)
    assert (second.report, second.work["graph_compile"]) == (first.report, 1)
