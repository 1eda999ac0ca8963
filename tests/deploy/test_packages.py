"""The bundle, the Debian package and the installed C++ library, each used outside the checkout."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from kerncache import Key, __version__

HERE = Path(__file__).parent


def test_the_bundle_runs_from_anywhere_on_its_own_libraries(build, daemon, tmp_path):
    archive = build("bundle") / "kerncache-bundle.tar.gz"
    assert archive.stat().st_size < 40 * 2**20
    subprocess.check_call(["tar", "-xf", archive, "-C", tmp_path])
    bundle = (tmp_path / "kerncache").rename(tmp_path / "moved")
    assert (bundle / "python/pyproject.toml").exists()

    for program in (bundle / "bin").iterdir():
        linked = subprocess.check_output(["ldd", program], text=True)
        for name, path in re.findall(r"(\S+) => (\S+)", linked):
            from_node = re.match(
                r"lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc\+\+)\.|lib(cu[bd]|nv)", name
            )
            assert path.startswith(str(bundle)) != bool(from_node), (program.name, name, path)

    daemon.client().put(Key("name"), b"value")
    daemon.stop()
    daemon.process = subprocess.Popen([bundle / "bin/kerncached", *daemon.command[1:]])
    command = [bundle / "bin/kerncache", "--endpoint", daemon.endpoint]
    subprocess.check_call([*command, "status", "--wait", "30s"])
    assert subprocess.check_output([*command, "get", "name", "-o", "-"]) == b"value"


def test_both_python_packages_declare_the_same():
    tomllib = pytest.importorskip("tomllib")
    whole, client = (
        tomllib.loads((HERE.parents[1] / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "client/python")
    )
    assert whole | {"description": ""} == client | {"description": ""}
    assert whole["dynamic"] == ["version"]


def test_all_parts_have_one_version(daemon):
    assert daemon.cli("--version").stdout == f"kerncache {__version__}\n"
    assert json.loads(daemon.cli("status", "--json").stdout)["version"] == __version__
    manifest = (HERE.parents[1] / "deploy/cluster/daemonset.yaml").read_text()
    assert re.findall(r"/kerncache:(\S+)", manifest) == [__version__]


def test_another_project_finds_and_uses_the_library(build, daemon, tmp_path):
    install = ["cmake", "--install", build("libraries"), "--component", "development"]
    subprocess.check_call([*install, "--prefix", tmp_path / "staged"])
    prefix = (tmp_path / "staged").rename(tmp_path / "moved")
    source = shutil.copytree(HERE / "consumer", tmp_path / "consumer")
    subprocess.check_call(["cmake", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", "."], cwd=source)
    subprocess.check_call(["ninja"], cwd=source)

    def run():
        return subprocess.check_output([source / "consumer"], env=daemon.environment())

    assert run() == daemon.client().get(Key("my-kernel")) == b"compiled"
    daemon.client().put(Key("my-kernel"), b"cached")
    assert run() == b"cached"
    daemon.stop()
    assert run() == b"compiled"


@pytest.mark.root
def test_the_debian_package_keeps_the_cache_until_it_is_purged(build, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("needs a mount namespace")
    package = max(build("deb").glob("kerncache_*.deb"), key=lambda path: path.stat().st_mtime)
    script = HERE / "package_life.sh"
    result = subprocess.run(["unshare", "--mount", script, package, tmp_path])
    if result.returncode == 77:
        pytest.skip("needs overlay mounts, and a machine without the package")
    assert result.returncode == 0
