"""A real S3 store on loopback, and daemons that share one of its buckets."""

import contextlib
import itertools
import json
import select
import socket
import socketserver
import subprocess
import threading
import urllib.error
import urllib.request

from support.calls import write_secret
from support.daemon import clean_environment, wait_until

ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"


class SeaweedFs:
    """`weed server` with its S3 gateway. The tests reach its objects through the filer's API."""

    def __init__(self, directory):
        self._directory = directory
        self._buckets = (f"bucket-{number}" for number in itertools.count())
        self._process = None
        parts = [f"{p}.port{g}" for p in ("master", "volume", "filer", "s3") for g in ("", ".grpc")]
        with contextlib.ExitStack() as stack:
            probes = {p: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for p in parts}
            self._ports = {part: probe.getsockname()[1] for part, probe in probes.items()}
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def start(self):
        command = ["weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", "-s3"]
        command += ["-master.telemetry=false", "-s3.config=s3.json", "-s3.port.iceberg=0"]
        command += ["-master.raftHashicorp", "-master.volumeSizeLimitMB=256", "-volume.max=500"]
        command += ["-volume.minFreeSpace=0", "-filer.localSocket=f.sock", "-s3.localSocket=s.sock"]
        command += [f"-{part}={port}" for part, port in self._ports.items()]
        with open(self._directory / "log", "ab") as log:
            self._process = subprocess.Popen(command, cwd=self._directory, stdout=log, stderr=log)
        wait_until(self._serves, "SeaweedFS to serve", timeout=120)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def send_signal(self, number):
        self._process.send_signal(number)

    def new_bucket(self):
        self.write(name := next(self._buckets), "made-by-the-test", b"x")
        return name

    def objects(self, bucket, folder=""):
        """Returns the full names of the objects under a folder."""
        listing = json.loads(self.read(bucket, f"{folder}?limit=10000") or "{}")
        found = []
        for entry in listing.get("Entries") or []:
            name = entry["FullPath"].removeprefix(f"/buckets/{bucket}/")
            found += self.objects(bucket, name + "/") if entry["Mode"] >> 31 else [name]
        return found

    def read(self, bucket, name):
        try:
            return self._filer("GET", f"buckets/{bucket}/{name}")
        except urllib.error.HTTPError as error:
            assert error.code == 404
            return None

    def write(self, bucket, name, data):
        self._filer("PUT", f"buckets/{bucket}/{name}", data)

    def delete(self, bucket, name):
        self._filer("DELETE", f"buckets/{bucket}/{name}")

    def _filer(self, method, path, data=None):
        headers = {"Accept": "application/json", "Content-Type": "application/octet-stream"}
        return _fetch(f"http://127.0.0.1:{self._ports['filer.port']}/{path}", data, headers, method)

    def _serves(self):
        assert self._process.poll() is None, (self._directory / "log").read_text()[-3000:]
        try:
            self._filer("PUT", "ready", b"x")
            _fetch(f"{self.endpoint}/healthz")
        except OSError:
            return False
        return True


class LeasePollCounter(socketserver.ThreadingTCPServer):
    """A proxy in front of a store, which counts one node's reads of leases in `polls`."""

    daemon_threads = True

    def __init__(self, store):
        super().__init__(("127.0.0.1", 0), None)
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.polls = 0
        self._store = ("127.0.0.1", int(store.endpoint.rpartition(":")[2]))
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, node, address):
        with contextlib.suppress(OSError), socket.create_connection(self._store) as store:
            while data := (source := select.select([node, store], [], [])[0][0]).recv(1 << 16):
                if source is node and data.startswith(b"GET ") and b"/leases/" in data:
                    self.polls += 1
                (store if source is node else node).sendall(data)


def _fetch(url, data=None, headers=(), method="GET"):
    request = urllib.request.Request(url, data, dict(headers), method=method)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=30) as response:
        return response.read()


def node_options(directory, endpoint, bucket, cluster_secret="cluster-0123456789abcdef", **s3):
    """Returns the arguments of a `Daemon` on the bucket, whose namespace "team" is shared."""
    s3 = {"timeout": "10s", "lease_time": "30s"} | s3
    s3["cluster_secret_file"] = write_secret(directory / cluster_secret, cluster_secret)
    config = f"""
        remote = "s3://{bucket}/caches/a"
        namespaces.team = {{writers = "root", shared_between_nodes = true}}
        namespaces.local = {{writers = "root"}}
    """ + "".join(f's3.{key} = "{value}"\n' for key, value in s3.items())
    environment = {k: v for k, v in clean_environment().items() if not k.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "no_proxy": "127.0.0.1,localhost",
    }
    return {"config": config, "env": environment}
