"""Plays the workers of a run through the API, with made-up values and times."""

import json
import time

import grpc
from kerncache.v1 import cache_pb2 as pb

from support.daemon import make_stub


def graph(ops="linear(input,input) gelu(linear)", batch=8, torch="2.11.0 abc", **more):
    """The key and fields of a graph, as the plug-in for torch would give them."""
    fields = {"ops": ops, "input.0": f"float32 [{batch}, 64] stride (64, 1) cpu", **more}
    name = f"f{hash(json.dumps([fields, torch])) % 10**12:012}"
    key = pb.Key(kind="fx_graph", name=name, config_hash=torch.replace(" ", "-"))
    return key, fields | {"torch": torch}


class Run:
    """Its spans count seconds from its start, and may lie in the future."""

    def __init__(self, channel, token, run_id, label):
        identity = pb.RunIdentity(id=run_id, label=label, host="node3", directory="/jobs")
        self.cache = make_stub(channel, "Cache", token, identity.SerializeToString())
        self._start = time.time()
        self.report()

    def get(self, key, fields=None):
        try:
            return bool(
                list(self.cache.Get(pb.GetRequest(key=key, fields=fields, reports_saving=True)))
            )
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.NOT_FOUND
            return False

    def put(self, key, fields=None, value=b"value"):
        header = pb.PutHeader(key=key, fields=fields, files=[pb.File(size=len(value))])
        self.cache.Put(iter([pb.PutRequest(header=header, data=value)]))

    def use(self, key, fields=None, start=0, seconds=1, **more):
        """Returns the span of loading a value, or of making it if it misses."""
        if not (is_hit := self.get(key, fields)):
            self.put(key, fields)
        return self.span(pb.LOADING if is_hit else pb.COMPILING, start, seconds, key=key, **more)

    def span(self, activity, start, seconds, **more):
        span = pb.Span(activity=activity, **more)
        span.start_time.FromMicroseconds(round(self._start * 1e6) + round(start * 1e6))
        span.duration.FromMicroseconds(round(seconds * 1e6))
        return span

    def report(self, *spans, pid=1, started=0, outcomes=(), **about):
        process = pb.Process(pid=pid, **{"name": f"rank {pid}"} | about)
        process.start_time.FromMicroseconds(round((self._start + started) * 1e6))
        self.cache.Report(pb.ReportRequest(process=process, spans=spans, outcomes=outcomes))
