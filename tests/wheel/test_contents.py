"""The wheel's programs, on systems that are unlike the one that built them."""

import http.server
import random
import re
import shutil
import ssl
import subprocess
import threading
import zipfile
from pathlib import Path

import pytest
from kerncache import Key
from support.bucket import node_options
from support.daemon import BIN_DIR, REPOSITORY, Daemon, wait_until

GLIBC = re.compile(r"ld-linux-x86-64\.so|lib(c|dl|m|pthread|resolv|rt|util)\.so")
PROGRAMS = {"kerncache", "kerncache-cli", "kerncached", "kerncache-gpu", "kerncache-nvrtc"}


class DaemonOf(Daemon):
    """Is started by the words in `program`."""

    def __init__(self, *program, **options):
        super().__init__(**options)
        self.program = program

    @property
    def command(self):
        return [*self.program, *super().command[1:]]


@pytest.fixture(scope="module")
def toolchain():
    cache = (REPOSITORY / "build/wheel/cmake/CMakeCache.txt").read_text()
    return Path(re.search(r"^TOOLCHAIN:\w+=(.*)", cache, re.MULTILINE)[1])


def test_it_is_small_and_for_every_python(wheel):
    assert wheel.name.endswith("-py3-none-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size < 60e6


def test_it_has_the_whole_package(wheel):
    listing = ["git", "ls-files", "kerncache", "kerncache.pth"]
    sources = subprocess.check_output(listing, cwd=REPOSITORY / "client/python", text=True)
    link, names = "kerncache/gemm/_launch", set(zipfile.ZipFile(wheel).namelist())
    assert set(sources.split()) - {link} | {f"{link}/interface.h"} <= names


def test_it_needs_only_glibc_2_28(installed, toolchain):
    libraries = list((installed / "libexec/kerncache").iterdir())
    assert {path.name for path in (installed / "bin").iterdir()} == PROGRAMS
    (launcher,) = installed.glob("kerncache/gemm/*.so")
    for file in [*libraries, launcher, *(installed / "bin").iterdir()]:
        headers = subprocess.check_output(["objdump", "--private-headers", file], text=True)
        needed = set(re.findall(r"NEEDED +(\S+)", headers)) - {path.name for path in libraries}
        assert all(map(GLIBC.match, needed)), (file.name, needed)
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers)), default=0) <= 28, file.name
        assert bytes(toolchain) not in file.read_bytes(), file.name


def test_each_library_has_its_licence(installed):
    (licences,) = installed.glob("kerncache-*.dist-info/licenses")
    listed = re.findall(r"^(\S+) \S+ \(build .*\): (.*)", (licences / "README").read_text(), re.M)
    assert {"asio", "libabseil", "libgrpc", "libstdcxx", "openssl", "rocksdb"} < dict(listed).keys()
    for package, licence in listed:
        assert any(path.is_file() for path in (licences / package).rglob("*")), package
        assert not licence.startswith("GPL") or "exception" in licence or " OR " in licence, package


def test_the_daemon_serves_on_glibc_2_28(installed, toolchain):
    old = toolchain / "x86_64-conda-linux-gnu/sysroot/lib64"
    loader = [old / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", old]
    with DaemonOf(*loader, installed / "bin/kerncached") as daemon:
        daemon.client().put(Key("name"), b"value" * 100_000)
        get = [*loader, installed / "bin/kerncache-cli", "get", "name", "-o", "-"]
        assert (
            subprocess.check_output(get, env=daemon.restart().environment()) == b"value" * 100_000
        )
        maps = Path(f"/proc/{daemon.process.pid}/maps").read_text()
    mapped = set(re.findall(r"/\S+\.so\S*", maps))
    assert any(path.endswith("/libc-2.28.so") for path in mapped)
    assert all(path.startswith((str(toolchain), str(installed))) for path in mapped), mapped


def test_a_users_library_path_does_not_replace_its_libraries(installed, tmp_path):
    for library in (installed / "libexec/kerncache").iterdir():
        (tmp_path / library.name).write_text("not a library")
    for name in ("kerncache", "kerncached"):
        command = [installed / "bin" / name, "--version"]
        subprocess.check_call(command, env={"LD_LIBRARY_PATH": tmp_path})


@pytest.mark.parametrize("first", ["wheel", "system"])
def test_both_builds_take_turns_on_one_data_directory(installed, first):
    builds = [installed / "bin/kerncached", BIN_DIR / "kerncached"][
        :: 1 if first == "wheel" else -1
    ]
    chance, expected = random.Random(first), {}
    with DaemonOf(builds[0]) as daemon:
        # After a kill, the other build has to read the write-ahead log too.
        for turn, end in enumerate([daemon.stop, daemon.stop, daemon.kill, daemon.kill] * 2):
            client = daemon.client()
            for _ in range(200):
                name = str(chance.randrange(400))
                if name in expected and chance.random() < 0.3:
                    client.delete(Key(name))
                    del expected[name]
                else:
                    size = chance.choice([0, 100, 5000, 200_000, 1_200_000])
                    expected[name] = chance.randbytes(size) * chance.choice([1, 2])
                    client.put(Key(name), expected[name])
            end()
            daemon.program = [builds[(turn + 1) % 2]]
            client = daemon.start().client()
            assert {key.name for key in client.list_keys()} == expected.keys()
            assert [name for name in expected if client.get(Key(name)) != expected[name]] == []
            daemon.cli("verify")
        assert any(daemon.data_dir.rglob("*.sst")) and not any(daemon.data_dir.glob("damaged-*"))


class EmptyStore(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.set()
        self.send_error(404)

    do_PUT = do_GET


@pytest.mark.parametrize(
    "bundle",
    ["ssl/certs/ca-certificates.crt", "pki/tls/certs/ca-bundle.crt"],
    ids=["debian", "rhel"],
)
def test_a_bucket_is_vouched_for_by_the_hosts_certificates(installed, tmp_path, bundle):
    if not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    certificate, key = tmp_path / "etc" / bundle, tmp_path / "key"
    certificate.parent.mkdir(parents=True)
    request = [
        "openssl",
        "req",
        "-x509",
        "-nodes",
        "-subj",
        "/CN=store",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([*request, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    shutil.copy("/etc/passwd", tmp_path / "etc")
    host = [
        "bwrap",
        "--die-with-parent",
        "--dev-bind",
        "/",
        "/",
        "--bind",
        tmp_path / "etc",
        "/etc",
    ]

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyStore) as store:
        store.socket, store.asked = (
            tls.wrap_socket(store.socket, server_side=True),
            threading.Event(),
        )
        threading.Thread(target=store.serve_forever, daemon=True).start()
        options = node_options(tmp_path, f"https://127.0.0.1:{store.server_port}", "bucket")
        with DaemonOf(*host, installed / "bin/kerncached", **options):
            wait_until(store.asked.is_set, "a request over TLS")
        store.shutdown()
