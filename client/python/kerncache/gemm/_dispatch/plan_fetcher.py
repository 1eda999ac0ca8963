"""Keeps the dispatcher supplied with plans, from a thread of its own."""

import atexit
import itertools
import json
import os
import threading
import time
from collections.abc import Iterator, Sequence

import torch

from kerncache import _environment, _settings
from kerncache._client import run as _run
from kerncache._client.transport import Key, Transport
from kerncache._errors import Error
from kerncache._hashing import config_hash
from kerncache._report import tally, warn_on_error, warn_once
from kerncache._session import session
from kerncache.gemm import _signature, _table
from kerncache.gemm._dispatch.coverage import TUNING, WAITING, CoverageStats
from kerncache.gemm._dispatch.dispatcher import NO_FAST_KERNELS, Dispatcher
from kerncache.gemm._dispatch.start_watch import StartWatch
from kerncache.gemm._dispatch.tuning_policy import TuningPolicy
from kerncache.gemm._native import EntryFlag
from kerncache.gemm._signature import Request
from kerncache.gemm._tuning import batch_tune
from kerncache.v1 import tuner_pb2 as pb
from kerncache.v1.cache_pb2 import GetRequest

# Between polls.
_SECONDS_WHEN_BUSY, _SECONDS_WHEN_QUIET = 0.5, 2.0
_SECONDS_BETWEEN_PORTIONS = 0.004
_MAX_PORTIONS = 512
_SECONDS_AFTER_ERROR = 10.0
_MAX_BATCH = 1000
_MAX_REASONS = 50
# Raise it when signatures change their meaning.
_LIST_FORMAT = 2
_FAST_CAPABILITY = (9, 0)


class PlanFetcher:
    """Once it is made, the plans that this job had at its last start are in place."""

    def __init__(self) -> None:
        devices = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
        self._models = sorted({d.name for d in devices if (d.major, d.minor) == _FAST_CAPABILITY})
        if not self._models:
            names = " or ".join(sorted({device.name for device in devices}))
            raise Error("FAILED_PRECONDITION", f"the fast kernels need sm_90, not the {names}")
        self._transport = Transport()
        if reason := self._list_jobs().unavailable_reason:
            raise Error("FAILED_PRECONDITION", f"the daemon cannot tune: {reason}")
        self.model_numbers = [
            self._models.index(d.name) if d.name in self._models else NO_FAST_KERNELS
            for d in devices
        ]
        self.dispatcher = Dispatcher()
        self.coverage = CoverageStats()
        self._visible_gpus = _table.visible_gpus()
        self._is_frozen = _settings.FREEZE_GEMMS.get()
        if self._is_frozen:
            self.coverage.reason_if_not_asked = "it had no plan when the job started"
        self._start = StartWatch()
        self._policy = TuningPolicy()
        self._unsent: list[Request] = []
        self._jobs: dict[Request, int] = {}
        self._retry_at = 0.0

        self._list_key = self._key_of_list(_environment.rank())
        self._fetch_earlier()
        self.dispatcher.attach(self.model_numbers)

        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._pid = os.getpid()
        threading.Thread(target=self._run, name="kerncache-gemms", daemon=True).start()
        atexit.register(self.finish)

    def poll(self, final: bool = False) -> bool:
        """Returns whether plans are to come while the job runs. If `final`, no request waits."""
        with self._lock:
            now, before = time.monotonic(), self.coverage.gemms
            self.coverage.count_refusals(self.dispatcher.take_refusals())
            for usages in itertools.islice(self.dispatcher.plans.take_usage(), _MAX_PORTIONS):
                self.coverage.count(usages)
                self._policy.count(usages, now)
                if not final:  # The job's step needs the GIL after each operator.
                    time.sleep(_SECONDS_BETWEEN_PORTIONS)
            if failure := self.dispatcher.failure():
                _table.warn_of_failure(failure)
            if self._is_frozen:
                return False
            if final or self._start.is_over(now, has_multiplied=self.coverage.gemms > before):
                self._unsent += self._policy.take_due(now, final)
            if now >= self._retry_at:
                try:
                    self._collect()
                    self._ask()
                except Error as error:
                    warn_once("gemms", f"{error}; PyTorch computes the GEMMs that have no plan")
                    self._retry_at = time.monotonic() + _SECONDS_AFTER_ERROR
            is_tuning = any(self.coverage.reasons_by_request[r] == TUNING for r in self._jobs)
            return bool(self._unsent) or is_tuning or self._policy.is_settling

    def _run(self) -> None:
        with warn_on_error("fetching tuned kernels"):
            busy = True
            while not self._stopping.wait(_SECONDS_WHEN_BUSY if busy else _SECONDS_WHEN_QUIET):
                busy = self.poll()

    def finish(self) -> None:
        """The daemon goes on tuning after the job has ended, for its next start."""
        if os.getpid() != self._pid:
            return
        atexit.unregister(self.finish)
        self._stopping.set()
        with warn_on_error("reporting on tuned kernels"):
            self.poll(final=True)
            tally.gemms, tally.gemms_served = self.coverage.gemms, self.coverage.served
            # `kerncache why` shows the last one first.
            for (name, reason), calls in self.coverage.reasons().most_common(_MAX_REASONS)[::-1]:
                session.accounts.explain("gemm", name, f"{reason} (calls: {calls:,})")

    def _fetch_earlier(self) -> None:
        # Ranks that must agree go by one list.
        requests = self._read_list(self._key_of_list(0)) if self._is_frozen else []
        for request, response in self._send(requests or self._read_list(self._list_key), True):
            if response.event.HasField("result"):
                self._policy.note_stored(request)
                self._accept(request, response.event.result, EntryFlag.AT_ONCE)

    def _ask(self) -> None:
        if not self._unsent:
            return
        requests = self._unsent[:_MAX_BATCH]
        for request, response in self._send(requests, stored_only=False):
            self._unsent.remove(request)
            if response.event.HasField("result"):
                self._policy.note_stored(request)
                self._accept(request, response.event.result)
            elif response.event.HasField("job"):
                self._jobs[request] = response.event.job.id
                self.coverage.reasons_by_request[request] = TUNING
            else:
                self.coverage.reasons_by_request[request] = response.message
        # Now and not at exit, which a job that is killed never reaches.
        self._write_list(requests)

    def _collect(self) -> None:
        if not self._jobs:
            return
        unfinished = {job.id: job for job in self._list_jobs().jobs}
        for request, number in self._jobs.items():
            waits = number in unfinished and unfinished[number].waits_for_idle_gpu
            self.coverage.reasons_by_request[request] = WAITING if waits else TUNING
        ended = [request for request, job in self._jobs.items() if job not in unfinished]
        for request, response in self._send(ended[:_MAX_BATCH], stored_only=True):
            del self._jobs[request]
            if response.event.HasField("result"):
                self._accept(request, response.event.result)
            else:
                self.coverage.reasons_by_request[request] = (
                    "its tuning job failed; the daemon's log says why"
                )

    def _accept(self, request: Request, result: pb.TuneResult, flags: int = 0) -> None:
        plan = result.chained_plan if result.HasField("chained_plan") else result.plan
        on_trial = _table.trial_flag(request, result)
        reason = "" if on_trial else _why_not_serve(plan, result)
        eager_only = bool(reason) and result.wins_by_host_time
        if self._is_frozen and (on_trial or result.disturbed):
            reason, eager_only = "whether its plan is used could differ from run to run", False
        flags |= on_trial | EntryFlag.EAGER_ONLY * eager_only
        try:
            self.dispatcher.plans.install(
                request, plan if eager_only or not reason else None, flags
            )
        except Error as error:
            reason = str(error)
        self.coverage.reasons_by_request[request] = reason

    def _list_jobs(self) -> pb.ListJobsResponse:
        call = self._transport.connection.call
        return call("Tuner/ListJobs", pb.ListJobsRequest(), pb.ListJobsResponse)

    def _send(
        self, requests: Sequence[Request], stored_only: bool
    ) -> Iterator[tuple[Request, pb.BatchTuneResponse]]:
        messages = list(map(self._message, requests))
        for number, response in enumerate(batch_tune(self._transport, messages, stored_only)):
            yield requests[number], response

    def _message(self, request: Request) -> pb.TuneRequest:
        model, visible = self._models[request.signature.gpu_model], self._visible_gpus
        return pb.TuneRequest(problem=request.problem(), gpu_model=model, visible_gpus=visible)

    def _key_of_list(self, rank: int | None) -> GetRequest:
        digest = config_hash([_LIST_FORMAT, self._models])[:32]
        key = Key(_run.label(), kind="gemm_products", config_hash=digest, rank=rank)
        return self._transport.request(key)

    def _read_list(self, key: GetRequest) -> list[Request]:
        """Returns what runs with this label have asked for, the latest first."""
        value = self._transport.fetch(key)
        listed = json.loads(value.files[""]) if value else []
        return [Request(_signature.read(fields), *rest) for fields, *rest in listed]

    def _write_list(self, latest: Sequence[Request]) -> None:
        requests = list(dict.fromkeys([*latest, *self._read_list(self._list_key)]))[:_MAX_BATCH]
        self._transport.store(self._list_key.key, {"": json.dumps(requests).encode()}, 0.0, None)


def _why_not_serve(plan: pb.Plan, result: pb.TuneResult) -> str:
    """Why the plan is not known to save time on the GPU. Empty if it is."""
    baseline = "cuBLAS" if plan.problem.HasField("matmul") else "cuDNN"
    if plan.prefer_cublas:
        return f"{baseline} is as fast" + " among other kernels" * (not result.plan.prefer_cublas)
    if not result.cublas_microseconds:
        return f"the daemon could not benchmark {baseline} on it"
    return "other work on the GPU left its benchmark in doubt" if result.disturbed else ""
