"""Plants made-up secrets in a job's environment, and looks for them in all that a daemon has."""

import base64
import binascii
import contextlib
import re
import zlib

SECRET = "s3cr3t"
_NAMES = [
    *("API_KEY", "lower_case_token", "AWS_SECRET_ACCESS_KEY", "DYNAMODB_SECRET_KEY", "HF_TOKEN"),
    *(f"{tool}_PASSWORD" for tool in ("TORCH", "PYTORCH", "TORCHINDUCTOR", "TRITON", "CUDA")),
    *(f"{tool}_PASSWORD" for tool in ("JAX", "XLA", "TF", "HELION", "MAGI", "NCCL", "SLURM")),
    *("VLLM_API_KEY", "TORCH_COMPILE_JOB_ID", "TORCH_COMPILE_CACHE_KEY_TAG"),
]
# Each value names its variable, so that a finding does too.
PLANTED = {name: f"{SECRET}_{name}" for name in _NAMES}

_FINDING = re.compile(SECRET.encode() + rb"\w*")
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{24,}={0,2}")
_ZLIB_OR_GZIP = re.compile(rb"\x78[\x01\x5e\x9c\xda]|\x1f\x8b\x08")


def find_leaks(daemon, kinds):
    """Returns where each secret is: in an entry of these kinds, which must exist, or a report."""
    client, places = daemon.client(), {}
    for kind in kinds:
        keys = list(client.list_keys(kind=kind))
        assert keys, f"no {kind} entry was stored"
        for key in keys:
            value = client._transport.fetch(client._transport.request(key))
            places[f"{kind} {key.name}"] = value.entry.SerializeToString()
            places |= {f"{kind} {key.name}: {name}": data for name, data in value.files.items()}
    for command in ("why", "runs", "stats", "ls"):
        places[command] = daemon.cli(command, "--json").stdout.encode()
    return {place: found for place, data in places.items() if (found := search(data))}


def search(data, depth=3):
    """Also looks inside base64 and compressed streams. A pickle has its strings as they are."""
    found = {each.decode() for each in _FINDING.findall(data)}
    for inner in _decoded(data) if depth else ():
        found |= search(inner, depth - 1)
    return found


def _decoded(data):
    for text in _BASE64.findall(data):
        for skipped in range(4):  # A byte before the text, such as its length, may be a letter.
            with contextlib.suppress(binascii.Error):
                yield base64.b64decode(text[skipped:] + b"==")
    for header in _ZLIB_OR_GZIP.finditer(data):
        with contextlib.suppress(zlib.error):
            yield zlib.decompressobj(wbits=32 + 15).decompress(memoryview(data)[header.start() :])
