"""The client in processes that wait for each other, fork, or keep the interpreter busy."""

import subprocess
import sys
import textwrap

import pytest
from kerncache import Key
from kerncache._session import Item, Kind
from support.daemon import wait_until


@pytest.fixture
def spawn(daemon):
    """Starts a process that runs some code with a `client` and a `key`."""
    processes = []

    def start(code, **env):
        prelude = (
            "import os, sys, kerncache\nclient, key = kerncache.Client(), kerncache.Key('k')\n"
        )
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-u", "-c", prelude + textwrap.dedent(code)]
        processes.append(
            subprocess.Popen(command, env=daemon.environment(**env), text=True, **pipes)
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def waiters(daemon):
    return sum(len(lease.waiters) for lease in daemon.leases())


def test_a_waiter_gets_what_the_holder_puts(daemon, client, spawn):
    with client.lease(Key("k")):
        waiter = spawn("with client.lease(key) as must_make: print(must_make, client.get(key))")
        wait_until(lambda: waiters(daemon), "the waiter")
        client.put(Key("k"), b"made")
    assert waiter.communicate()[0] == "False b'made'\n"


def test_a_wait_is_bounded(client, spawn):
    with client.lease(Key("k")):
        waiter = spawn("with client.lease(key, max_wait=0.2) as must_make: print(must_make)")
        assert waiter.communicate(timeout=60)[0] == "True\n"


def test_the_waits_of_one_compile_share_one_bound(client, spawn):
    code = """
        from kerncache._session import Budget, Item, Kind, context, session
        context.budget, kind = Budget(), Kind("blob", ())
        for name in "abc":
            session.make_once(kind, lambda: Item(name, {}), dict, lambda _: None, dict)
            print(context.budget.seconds_left > 0)
    """
    a, b, c = (client.lease(Item(name, {}).key(Kind("blob", ()))) for name in "abc")
    with a, b, c:
        assert spawn(code, KERNCACHE_MAX_WAIT="1s").communicate(timeout=60)[0] == "False\n" * 3


def test_threads_that_compile_kernels_wait_for_each_other(daemon, spawn):
    """Each process holds some kernels and waits for others, which is no deadlock."""
    code = """
        import concurrent.futures, random, time
        from kerncache._tools.triton.kernels import KERNEL
        from kerncache._session import Artifact, Item, session
        def compile(name):
            item, made = Item(name, {}), Artifact({"": b""})
            session.make_once(KERNEL, lambda: item, lambda: time.sleep(0.3), lambda _: made, dict)
        names = list("abcdefgh" * 2)
        random.Random(input()).shuffle(names)
        list(concurrent.futures.ThreadPoolExecutor(6).map(compile, names))
    """
    workers = [spawn(code) for _ in range(3)]
    for seed, worker in enumerate(workers):
        print(seed, file=worker.stdin, flush=True)
    assert [worker.wait(60) for worker in workers] == [0, 0, 0]
    assert daemon.counters("triton")["puts"] == 8


def test_a_holder_that_keeps_the_gil_keeps_its_lease(daemon, client, spawn):
    holder = spawn("""
        import ctypes
        with client.lease(key):
            print("holding")
            ctypes.PyDLL(None).sleep(36)
            client.put(key, b"made")
    """)
    assert holder.stdout.readline() == "holding\n"
    with client.lease(Key("k")) as must_make:
        assert not must_make


def test_forked_children_neither_hang_nor_disturb_the_parent(daemon, spawn):
    parent = spawn("""
        with client.lease(key):
            for _ in range(20):
                if os.fork() == 0:
                    sys.exit(client.get(key) is not None)  # Unwinds the lease, then finalizes.
                assert os.wait()[1] == 0
            print("forked")
            input()
            client.put(key, b"made")
        print(client.get(key))
    """)
    assert parent.stdout.readline() == "forked\n", parent.communicate()
    assert len(daemon.leases()) == 1
    assert parent.communicate("\n", timeout=60)[0] == "b'made'\n"


def test_a_child_forked_after_a_call_may_use_the_daemon(daemon, client, spawn):
    parent = spawn("""
        client.get(key)
        if os.fork():
            sys.exit(os.wait()[1] > 0)
        client.put(kerncache.Key("large"), large := os.urandom(5 << 20))
        assert client.get(kerncache.Key("large")) == large
        try:
            client.put(kerncache.Key("k", kind="Not A Kind"), b"")
        except kerncache.Error as error:
            print(error.code)
        with client.lease(key) as must_make:
            print(must_make)
            if os.fork() == 0:  # It outlives its parent, whose lease must end all the same.
                input()
                client.put(key, b"from the grandchild")
            os._exit(0)
    """)
    assert [parent.stdout.readline() for _ in "12"] == ["INVALID_ARGUMENT\n", "True\n"]
    assert parent.wait(60) == 0
    wait_until(lambda: not daemon.leases(), "the lease to end")
    assert daemon.counters()["lease_grants"] == 1
    parent.communicate("\n", timeout=60)
    assert client.get(Key("k")) == b"from the grandchild"


def test_a_child_forked_before_any_call_may_use_the_daemon(client, spawn):
    parent = spawn("os.wait() if os.fork() else client.put(key, b'from the child')")
    assert parent.wait(60) == 0
    assert client.get(Key("k")) == b"from the child"


@pytest.mark.parametrize(
    "place", ["kerncache._client.transport __init__", "grpc._channel <module>"]
)
def test_a_child_forked_during_another_threads_first_call_may_use_the_daemon(client, spawn, place):
    """A job's first call can be a report from a timer's thread, at any moment of the job."""
    client.put(Key("k"), b"stored")
    parent = spawn(
        """
        import signal, threading
        from kerncache._session.link import Link
        link, is_there, has_forked = Link(), threading.Event(), threading.Event()
        def pause(frame, event, _):
            if f"{frame.f_globals['__name__']} {frame.f_code.co_name}" == os.environ["PLACE"]:
                is_there.set()
                has_forked.wait()
        def get():
            print(link.attempt(lambda daemon: daemon.fetch(daemon.request(key))).files[""])
        def get_with_a_pause():
            sys.settrace(pause)
            get()
        threading.Thread(target=get_with_a_pause).start()
        assert is_there.wait(60)
        if os.fork() == 0:
            signal.alarm(60)
            get()
            os._exit(0)
        os.wait()
        has_forked.set()
        """,
        PLACE=place,
    )
    assert parent.communicate(timeout=120)[0] == "b'stored'\n" * 2


@pytest.mark.parametrize("outage", ["stop", "freeze"])
def test_plug_ins_warn_once_and_reconnect_later(daemon, client, spawn, outage):
    getattr(daemon, outage)()
    worker = spawn(
        """
        import time
        from kerncache._session import Artifact, Item, Kind, session
        kind, item = Kind("blob", ()), Item("k", {})
        def make():
            return session.make_once(kind, lambda: item, bytes, lambda v: Artifact({"": v}), str)
        print(make(), make())
        input()
        while make() == b"":
            time.sleep(0.1)
        """,
        KERNCACHE_TIMEOUT="0.5",
    )
    assert worker.stdout.readline() == "b'' b''\n"
    daemon.start() if outage == "stop" else daemon.thaw()
    warning, summary = worker.communicate("\n", timeout=120)[1].splitlines()
    assert warning.endswith("compiling locally")
    assert summary.startswith("kerncache: 1 hit, ")
