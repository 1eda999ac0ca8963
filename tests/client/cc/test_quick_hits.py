"""The hits that the program `kerncache` serves by itself, through redis.sock."""

import json
import shutil

import pytest
import redis
from kerncache.v1 import cache_pb2 as pb
from support.calls import connect, free_address, put, redis_client
from support.compilers import write
from support.daemon import BIN_DIR, acting_as
from support.noisy_neighbor import command

COMPILE = ["g++", "-c", "main.cpp", "-o", "main.o"]


@pytest.fixture
def project(cc, tmp_path):
    """It has been compiled once. Its object is too large for one reply's buffer."""
    text = '#include <value.h>\n#warning "old"\nchar bytes[3 << 20] = {VALUE};\n'
    write(tmp_path, {"main.cpp": text, "include/value.h": "#define VALUE 1\n"})
    assert cc.outcome([*COMPILE, "-Iinclude"], tmp_path) == "stored"
    return tmp_path


@pytest.fixture
def alone(cc, project):
    """Compiles with a copy of `kerncache` that has no kerncache-cli to turn to."""
    program = shutil.copy(BIN_DIR / "kerncache", project)
    return lambda **env: cc.bare([program, "cc", *COMPILE, "-Iinclude"], project, **env)


def test_it_is_counted_and_labelled_like_any_other(cc, project, alone):
    made = (project / "main.o").read_bytes()
    (project / "main.o").unlink()
    before = cc.counters()
    ended = alone(KERNCACHE_LABEL="nightly")
    assert (ended.returncode, (project / "main.o").read_bytes()) == (0, made)
    assert '#warning "old"' in ended.stderr
    counted = cc.counters() - before
    assert (counted["hits"], counted["misses"], counted["rejected"]) == (1, 0, 0)
    assert counted["read_bytes"] > len(made)
    [entry] = json.loads(cc.daemon.cli("ls", "--json", "--label", "nightly").stdout)["entries"]
    assert (entry["key"]["kind"], int(entry["hits"])) == ("cc", 1)


@pytest.mark.parametrize(
    ("edit", "variables"),
    [
        ({"include/value.h": "#define VALUE 2\n"}, {}),
        ({"main.cpp": ""}, {}),
        ({}, {"KERNCACHE_REFRESH": "1"}),
        ({}, {"KERNCACHE_NAMESPACE": "other"}),
        ({}, {"KERNCACHE_TIMEOUT": "soon"}),
    ],
)
def test_all_else_is_passed_on_uncounted(cc, project, alone, edit, variables):
    write(project, edit)
    before = cc.counters()
    ended = alone(**variables)
    assert ended.returncode == 3
    assert ended.stderr.startswith(f"kerncache: cannot run '{project}/kerncache-cli'")
    assert cc.counters() == before


def test_a_daemon_without_the_commands_still_gives_a_hit(cc, project):
    (cc.daemon.runtime_dir / "redis.sock").unlink()
    assert cc.outcome([*COMPILE, "-Iinclude"], project) == "hit"


@pytest.mark.root
def test_the_commands_reach_only_what_a_local_user_may_read(start_daemon):
    daemon = start_daemon("--insecure-tcp", "--redis-listen", address := free_address())
    key = put(daemon.stub("Cache"), "name", b"secret").key
    get = pb.GetRequest(key=key).SerializeToString()
    with redis_client(daemon.redis_socket) as own:
        assert own.execute_command("KERNCACHE.PEEK", get)[1] == b"secret"
        for words in ["PEEK", b"\xff"], ["HIT", b"", get, b"\xff"]:
            with pytest.raises(redis.ResponseError, match="malformed"):
                own.execute_command(f"KERNCACHE.{words[0]}", *words[1:])
    with acting_as(61001):
        other = connect(daemon.redis_socket)
    with other, other.makefile("rb") as replies:
        other.sendall(command("KERNCACHE.PEEK", get) + command("KERNCACHE.HIT", b"", get, b""))
        assert all(b"may not read" in replies.readline() for _ in range(2))
    remote = redis.Redis.from_url(f"redis://{address}")
    with remote, pytest.raises(redis.ResponseError, match="for local users"):
        remote.execute_command("KERNCACHE.PEEK", get)
