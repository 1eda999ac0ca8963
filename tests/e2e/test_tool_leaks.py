"""No entry or report holds the value of an environment variable that it does not need.

The tests of JAX, Helion and vLLM plant the same secrets in their own jobs.
"""

import base64
import gzip
import pickle

import kerncache
from support.leaks import PLANTED, SECRET, find_leaks
from support.workers import through_kerncache


def test_the_search_sees_through_encodings(daemon, client):
    packed = base64.b64encode(gzip.compress(pickle.dumps({"key": PLANTED["API_KEY"]})))
    client.put(kerncache.Key("value"), pickle.dumps([packed]))
    client.put(kerncache.Key("field"), b"", fields={"flags": PLANTED["HF_TOKEN"]})
    leaks = find_leaks(daemon, ["blob"])
    assert leaks["blob value: "] == {PLANTED["API_KEY"]}
    assert leaks["blob field"] == {PLANTED["HF_TOKEN"]}


def test_kernels_launchers_and_timings_hold_no_secret(daemon, workers):
    env = through_kerncache(daemon) | PLANTED
    workers.run("plain_triton.py", env=env)
    workers.run("simulated_tuning.py", "--text", SECRET, env=env)
    assert find_leaks(daemon, ["triton", "autotune"]) == {}


def test_a_profile_is_not_named_for_its_job(daemon, workers):
    workers.run("profiled.py", env=through_kerncache(daemon) | PLANTED)
    assert find_leaks(daemon, ["pgo"]) == {}
