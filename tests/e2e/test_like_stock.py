"""Whatever stock PyTorch finds in its own directory, a job with kerncache finds too."""

import pytest
from support.workers import through_kerncache

pytestmark = pytest.mark.every_release


def test_we_hit_wherever_stock_does(daemon, workers, tmp_path):
    # Some of torch's settings act only in a job with several ranks.
    stock = {"RANK": 0, "WORLD_SIZE": 2, "TORCHINDUCTOR_VEC_ISA_OK": 1}
    ours = stock | through_kerncache(daemon)

    def hits(env, directory=None):
        report = workers.run("everyday.py", env=env, directory=directory).report
        return {(case, kind): n for case, counts in report.items() for kind, n in counts.items()}

    hits(stock, tmp_path / "stock")
    wanted = hits(stock, tmp_path / "stock")
    assert sum(map(bool, wanted.values())) > len(wanted) / 2
    hits(ours, tmp_path / "ours")
    for directory in (tmp_path / "ours", None, tmp_path / "stock"):
        found = hits(ours, directory)
        assert [each for each in wanted if found[each] < wanted[each]] == [], directory
