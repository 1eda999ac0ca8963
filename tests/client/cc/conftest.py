import pytest
from support.compilers import Compilers


@pytest.fixture
def cc(daemon, tmp_path_factory):
    return Compilers(daemon, tmp_path_factory.mktemp("runtime"))
