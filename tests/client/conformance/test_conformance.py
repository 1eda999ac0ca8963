"""One table of scenarios, which the C++ and the Python client must both pass.

A scenario has a setup (a fixture of conftest.py), KERNCACHE_ variables, and steps. A step is
"COMMAND -> ANSWER", where the answer is a regular expression. An error answers "CODE: message".

    timeout                           the timeout, in seconds
    put NAME SIZE, delete NAME        ok, or miss
    get NAME                          the size, if the bytes are those of a put; or miss
    threads NAME COUNT                as many gets at once
    batch NAME COUNT                  one batch that asks for the key so many times: "N hits"
    lease NAME MAX_WAIT [per-thread]  make, or stored. Each lease is kept by a thread of its own.
                                      Being told to wait creates the file `waiting`.
    release                           ends those leases

Commands that start with "daemon" act on the setup instead: see `DaemonCommands`. Those that
start with "job" run `kerncache` for C++, and a program that uses the package for Python:

    job snapshot DIR                  what its key says, if the other language can restore it
    job label WORD...                 the label of the run that this command makes
"""

import dataclasses
import os
import re
import select
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from client.conformance.job_commands import JobCommands
from kerncache.v1 import cache_pb2 as pb
from support.calls import Lease, MiB, put
from support.daemon import BIN_DIR, acting_as, clean_environment, wait_until
from support.versions import TOO_OLD

DRIVERS = {
    "cpp": [BIN_DIR / "conformance_driver"],
    "python": [sys.executable, Path(__file__).with_name("driver.py")],
}


@dataclasses.dataclass
class Scenario:
    name: str
    setup: str
    settings: dict[str, str]
    steps: list[str]


def scenario(name, setup, *steps, **settings):
    return Scenario(name, setup, settings, list(steps))


def timeout(text, answer):
    return scenario(f"timeout {text!r}", "nowhere", f"timeout -> {answer}", timeout=text)


def endpoint(text, setup, answer):
    step = f"get a -> {answer}"
    return scenario(f"endpoint {text[:40]!r}", setup, step, endpoint=text, plaintext="1")


def credentials(name, answer, **settings):
    trusting = {"tls_ca": "{files}/daemon.pem"}
    return scenario(name, "tls", f"get a -> {answer}", **trusting | settings)


def snapshot(path, answer, **settings):
    step = f"job snapshot {path} -> {answer}"
    return scenario(f"snapshot of {path} with {settings}", "local", step, **settings)


def launcher_variables(text, answer):
    return snapshot("real", f"real {answer}", RANK=text, LOCAL_RANK=text, WORLD_SIZE=text)


def label(command, answer, **settings):
    name = f"label of {command!a} with {ascii(settings)[:30]}"
    return scenario(name, "local", f"job label {command} -> {re.escape(answer)}", **settings)


PYTHON = Path(sys.executable).name
REFUSED = f"FAILED_PRECONDITION: the daemon at .* {TOO_OLD}.*"
BAD_TIMEOUT = "INVALID_ARGUMENT: KERNCACHE_TIMEOUT: .*"
BAD_ENDPOINT = "INVALID_ARGUMENT: .*HOST:PORT"
SILENT = "DEADLINE_EXCEEDED: .*did not answer.*"
CERTIFICATE = {"tls_cert": "{files}/worker.pem", "tls_key": "{files}/worker.key"}
RESTART = ["daemon kill -> ok", "daemon start -> ok"]
LONG_NAME = "n" * 4096

# fmt: off
SCENARIOS = [
    timeout("", "10"),
    timeout("2.5", "2.5"),
    timeout(" 5 ", "5"),
    timeout("500ms", "0.5"),
    timeout("0.5ms", "0.0005"),
    timeout("5m", "300"),
    timeout("1min", "60"),
    timeout("1 Hour 30mins", "5400"),
    timeout("1w1d", "691200"),
    *(timeout(text, BAD_TIMEOUT) for text in ("soon", "0", "-1", "1e3", "inf", "1m 5", "99999w")),
    scenario("a timeout of years", "local", "put a 1 -> ok", "get a -> 1", timeout="99999h"),

    endpoint("unix://{root}/run/grpc.sock", "local", "miss"),
    endpoint("unix:{root}/50%41 #?/grpc.sock", "local", "miss"),
    endpoint("unix:{root}/absent/grpc.sock", "local", "UNAVAILABLE: .*absent.*"),
    endpoint("unix:/" + "x" * 200, "nowhere", "INVALID_ARGUMENT: .*limit of 107 bytes"),
    endpoint("127.0.0.1:{port}", "plain_tcp", "miss"),
    endpoint("127.0.0.1:+{port} ", "plain_tcp", "miss"),
    endpoint("ipv4:127.0.0.1:{port}", "plain_tcp", "miss"),
    endpoint("dns:///127.0.0.1:{port}", "plain_tcp", "miss"),
    *(endpoint(text, "nowhere", BAD_ENDPOINT)
      for text in ("unix:", "/a/path", "127.0.0.1", "127.0.0.1:port", ":1", "127.0.0.1:0",
                   "127.0.0.1:65536", "http://127.0.0.1:1")),
    scenario("the user's daemon stands in for a dead service", "beside_a_dead_service",
             "get a -> miss", "daemon count misses -> 1", endpoint="", xdg_runtime_dir="{root}"),

    *(scenario(f"a daemon that is too old, at {place}", "older", f"get a -> {REFUSED}",
               f"put a 1 -> {REFUSED}", f"lease a 1 -> {REFUSED}", "daemon count puts -> 0",
               "daemon count misses -> 0", endpoint=place, plaintext="1")
      for place in ("{endpoint}", "{address}")),
    *(scenario(f"a daemon of a later release, at {place}", "newer", "put a 1 -> ok", "get a -> 1",
               endpoint=place, plaintext="1")
      for place in ("{endpoint}", "{address}")),
    scenario("a daemon that is too old, and then upgraded", "older", f"get a -> {REFUSED}",
             "daemon upgrade -> ok", "get a -> miss"),

    snapshot("real", "real rank 5 of 8 on 1", RANK="5", LOCAL_RANK="1", WORLD_SIZE="8"),
    launcher_variables(" 03 ", "rank 3 of 3 on 3"),
    *(launcher_variables(text, "rank 0 of 1 on 0")
      for text in ("-1", "", "first", "+3", "4000000000", "\N{ARABIC-INDIC DIGIT THREE}")),
    *(snapshot(path, "real rank 0 of 1 on 0") for path in ("./real/", "link", "pkg/../link/.")),
    snapshot("link/below", "real/below rank 0 of 1 on 0"),

    label("python -u jobs/sft.py train.py", "sft.py"),
    label("python -m pkg", "pkg"),
    label("python -m pkg jobs/sft.py", "sft.py"),
    label("python -m pkg jobs/start.sh", "start.sh"),
    label("python -c CODE train.py", PYTHON),
    label("python -W ignore -X utf8 tool serve", "tool"),
    label("python pkg", "pkg"),
    label("./tool serve", "tool"),
    label("./tool --nproc 8 train.py", "train.py"),
    label("python caf\udce9.py", "caf\\xe9.py"),
    label("python train.py", "é" * 64, label="é" * 64),
    *(scenario(f"the label {text[:5]!a}", "local",
               "get a -> INVALID_ARGUMENT: KERNCACHE_LABEL: .*", label=text)
      for text in ("x" * 129, "\udcff")),

    scenario("namespaces are read in order, and the own one is written", "local",
             "daemon put first a -> ok", "daemon put second b -> ok", "put a 9 -> ok",
             "put b 9 -> ok", "put c 9 -> ok", "get a -> 0", "get b -> 0", "get c -> 9",
             "daemon spaces -> first mine second", "delete a -> ok", "delete a -> miss",
             namespace="mine", read_namespaces=" first,, second ,"),
    scenario("a namespace that cannot be read leaves the others", "local",
             "daemon put first a -> ok", "put b 9 -> ok", "get a -> 0", "get b -> 9",
             read_namespaces=f"{'n' * 200},first"),
    scenario("a namespace that is not UTF-8", "local",
             "get a -> INVALID_ARGUMENT: .*not UTF-8", namespace="\udcff"),
    scenario("a stranger's daemon", "foreign",
             "get a -> PERMISSION_DENIED: .*KERNCACHE_TRUSTED_USERS.*", trusted_users="bin,1"),
    scenario("a daemon trusted by name", "foreign", "get a -> miss", trusted_users="none, nobody"),
    scenario("a daemon trusted by id", "foreign", "get a -> miss", trusted_users=",065534 "),

    scenario("TLS unless plaintext is 1", "plain_tcp", "get a -> UNAVAILABLE: .*", plaintext="yes"),
    credentials("a token", "miss", token="{token}"),
    credentials("a certificate", "miss", **CERTIFICATE),
    credentials("a wrong token", "UNAUTHENTICATED: .*", token="wrong"),
    credentials("a token and a newline", "INVALID_ARGUMENT: KERNCACHE_TOKEN .*", token="{token}\n"),
    credentials("a token beyond ASCII", "INVALID_ARGUMENT: KERNCACHE_TOKEN .*", token="ü"),
    credentials("another authority", "UNAVAILABLE: .*", tls_ca="{files}/worker.pem", **CERTIFICATE),
    credentials("an empty authority", "UNAVAILABLE: .*", tls_ca="{files}/empty", **CERTIFICATE),
    credentials("an absent authority", "INVALID_ARGUMENT: KERNCACHE_TLS_CA: cannot read .*",
                tls_ca="{files}/absent"),
    credentials("an authority that is not PEM", "INVALID_ARGUMENT: KERNCACHE_TLS_CA: .*not PEM",
                tls_ca="{files}/token"),
    credentials("a certificate without a key", "INVALID_ARGUMENT: .*go together",
                tls_cert="{files}/worker.pem"),
    credentials("an empty key", "INVALID_ARGUMENT: .*empty file",
                **CERTIFICATE | {"tls_key": "{files}/empty"}),

    scenario("values of every size", "local", "get a -> miss",
             *(step for size in (0, 1, MiB + 1, 5 * MiB)
               for step in (f"put a {size} -> ok", f"get a -> {size}", "batch a 2 -> 2 hits"))),
    scenario("a batch larger than a message", "local",
             f"put {LONG_NAME} 1 -> ok", f"batch {LONG_NAME} 1001 -> 1001 hits",
             read_namespaces=",".join(letter * 128 for letter in "abc")),
    scenario("a restart", "local", "put a 1 -> ok", *RESTART, "get a -> 1", *RESTART,
             f"put a {2 * MiB} -> ok", *RESTART, "lease b 0 -> make", "daemon kill -> ok",
             "get a -> UNAVAILABLE: .*",
             "daemon start -> ok", f"get a -> {2 * MiB}"),
    scenario("a reply that is not whole", "fake", "get short -> INTERNAL: .*",
             "get undescribed -> INTERNAL: .*", "batch lost 1 -> INTERNAL: .*",
             "get damaged -> miss", plaintext="1"),

    scenario("a daemon that is frozen at the login", "local",
             "daemon freeze -> ok", f"get a -> {SILENT}", f"put a 1 -> {SILENT}", timeout="0.1"),
    scenario("a daemon that freezes later", "local", "put a 1 -> ok", "daemon freeze -> ok",
             f"get a -> {SILENT}", f"put a {16 * MiB} -> {SILENT}", f"lease b inf -> {SILENT}",
             "daemon thaw -> ok", "get a -> 1", timeout="1"),
    scenario("an upload outlasts the timeout while it moves", "fake",
             f"put slow {10 * MiB} -> ok", timeout="1.5", plaintext="1"),
    scenario("a download outlasts the timeout while it moves", "fake",
             f"get slow -> {10 * MiB}", timeout="1.5", plaintext="1"),
    scenario("threads do not queue up to log in", "login_that_needs_four",
             "threads a 4 -> miss miss miss miss"),

    scenario("a lease lasts until the put or the release", "local",
             "lease a inf -> make", "lease b 1 -> make", "daemon await-leases 2 -> ok",
             "put a 1 -> ok", "daemon await-leases 1 -> ok", "lease a 1 -> stored",
             "release -> ok", "daemon await-leases 0 -> ok"),
    *(scenario(f"a holder takes its lease again after a {end}", "local",
               "lease a inf -> make", f"daemon {end} -> ok", "daemon start -> ok",
               "daemon await-leases 1 -> ok", "release -> ok", "daemon await-leases 0 -> ok")
      for end in ("kill", "stop")),
    scenario("a lease that was released meanwhile is not taken again", "local",
             "lease a inf -> make", "lease b inf -> make", "put b 1 -> ok", "daemon kill -> ok",
             "release -> ok", "daemon start -> ok", "lease c inf -> make",
             "daemon await-leases 1 -> ok"),
    *(scenario(f"a waiter goes on waiting after a {end}", "local",
               "daemon lease a -> ok", f"daemon interrupt-the-wait {end} -> ok",
               "lease a inf -> stored", "daemon count puts -> 1")
      for end in ("kill", "stop")),
    scenario("a waiter gives up on a daemon that stays away", "local", "daemon lease a -> ok",
             "daemon interrupt-the-wait kill for-good -> ok", "lease a inf -> UNAVAILABLE: .*",
             timeout="1"),
    scenario("a stranger's socket in the place of the daemon's", "local", "put a 1 -> ok",
             "daemon give-the-path-away -> ok",
             # The second call is sure to find the old connection broken, and to connect anew.
             *["get a -> (UNAVAILABLE|PERMISSION_DENIED): .*"] * 2,
             "daemon bytes-to-the-stranger -> 0"),
    scenario("a wait runs out", "local",
             "daemon lease a -> ok", "lease a 0.1 -> make", "daemon count lease_waits -> 1",
             "daemon count lease_grants -> 1"),
    scenario("a wait that the daemon does not end", "fake",
             "lease endless 0 -> make", timeout="1", plaintext="1"),
    scenario("a lease's other endings", "fake", "lease novel 1 -> make",
             "lease unanswered 1 -> INTERNAL: .*", plaintext="1"),
    scenario("a negative wait", "local", "lease a -1 -> INVALID_ARGUMENT: .*"),
    scenario("a process does not wait for itself", "local",
             "lease a inf -> make", "lease a inf -> make", "daemon count lease_waits -> 0",
             "daemon count lease_grants -> 1"),
    scenario("threads wait for each other if they ask to", "local",
             "lease a inf per-thread -> make", "lease a 0.1 per-thread -> make",
             "daemon count lease_waits -> 1", "daemon count lease_grants -> 1"),
]
# fmt: on


class DaemonCommands:
    """The commands that act on the setup's daemon."""

    def __init__(self, daemon):
        self._daemon = daemon
        self._leases = []
        self._interruption = None

    def run(self, command, *arguments):
        if self._interruption:
            self._interruption.join()
        if command in ("start", "stop", "kill", "freeze", "thaw"):
            getattr(self._daemon, command)()
            if command == "thaw":
                self._daemon.counters()  # Its waking must not count against a client's timeout.
            return "ok"
        return getattr(self, command.replace("-", "_"))(*arguments) or "ok"

    def put(self, namespace, name):
        put(self._daemon.stub("Cache"), pb.Key(namespace=namespace, name=name), b"")

    def upgrade(self):
        self._daemon.program = BIN_DIR / "kerncached"
        self._daemon.restart()

    def spaces(self):
        entries = self._daemon.stub("Cache").List(pb.ListRequest()).entries
        return " ".join(sorted({entry.key.namespace for entry in entries}))

    def count(self, counter):
        return str(self._daemon.counters()[counter])

    def lease(self, name):
        self._leases.append(Lease(self._daemon.stub("Cache"), name, "another process"))

    def interrupt_the_wait(self, end, for_good=""):
        """Ends the daemon once there is a waiter, and puts its value once it waits again."""

        def has_waiter():
            return any(lease.waiters for lease in self._daemon.leases())

        def interrupt():
            wait_until((self._daemon.root / "waiting").exists, "the client to hear that it waits")
            getattr(self._daemon, end)()
            if not for_good:
                self._daemon.start()
                wait_until(has_waiter, "the waiter to come back")
                put(self._daemon.stub("Cache"), "a", b"")

        self._interruption = threading.Thread(target=interrupt, daemon=True)
        self._interruption.start()

    def give_the_path_away(self):
        """Another user listens on grpc.sock, and the client's connection is lost."""
        if os.geteuid() != 0:
            pytest.skip("needs root, to act as several users")
        self._daemon.kill()
        (path := self._daemon.runtime_dir / "grpc.sock").unlink()
        self._stranger = socket.socket(socket.AF_UNIX)
        self._stranger.bind(str(path))
        with acting_as(65534):
            self._stranger.listen()

    def bytes_to_the_stranger(self):
        received = 0
        with self._stranger:
            while select.select([self._stranger], [], [], 0)[0]:
                with self._stranger.accept()[0] as connection:
                    received += len(connection.recv(100))
        return str(received)

    def await_leases(self, count):
        wait_until(lambda: len(self._daemon.leases()) == int(count), f"{count} leases")


def variable(setting):
    is_ours = setting.islower() and not setting.startswith("xdg_")
    return f"KERNCACHE_{setting.upper()}" if is_ours else setting.upper()


@pytest.mark.parametrize("language", DRIVERS)
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_both_clients_agree(request, tmp_path, scenario, language):
    setup = request.getfixturevalue(scenario.setup)
    daemon_commands = DaemonCommands(setup.get("daemon"))
    settings = {"endpoint": "{endpoint}"} | scenario.settings
    variables = {variable(name): value.format(**setup) for name, value in settings.items()}
    with subprocess.Popen(
        [*setup.get("wrapper", []), *DRIVERS[language]],
        env=clean_environment() | variables,
        cwd=setup.get("root", tmp_path),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as driver:
        try:
            for step in scenario.steps:
                command, expected = step.split(" -> ")
                if command.startswith("daemon "):
                    answer = daemon_commands.run(*command.split()[1:])
                elif command.startswith("job "):
                    _, name, *words = command.split()
                    job = JobCommands(language, setup["daemon"], clean_environment() | variables)
                    answer = getattr(job, name)(*words)
                else:
                    print(command, file=driver.stdin, flush=True)
                    answer = driver.stdout.readline().removesuffix("\n")
                assert re.fullmatch(expected, answer), f"{step[:100]}, but got: {answer}"
        except BaseException:
            driver.kill()
            raise
    assert driver.returncode == 0
