"""Stands in for both kerncache-gpu and kerncache-nvrtc, so that the tuner runs without a GPU.

It reads script.json in the directory that it is given before each answer, and adds a line to
requests.jsonl there for each request. The script may have:

    gpus      model names
    nvrtc     a version
    capability  of the GPUs, by default 90
    plans     by part of a config's name: microseconds, "crash", "hang" or "wrong"
    plans_when_held  the same while multiprocessors are held
    noise     by how much of their time plans vary at random
    slow      how many of the first plans are measured while the clock is slow
    cublas    microseconds
    cublas_by_m  the same for some values of m
    cublas_by_held  the same for some numbers of held multiprocessors
    in_use, nearly_full  what other processes do with the GPUs
    disturbed how many of the first races are disturbed
    turn      microseconds of one turn on a GPU that is shared
    taken     microseconds that each request takes of it, by default a turn
    hold      whether to keep every job waiting
    delays    by action: seconds that it takes
    broken    the indices of GPUs that cannot be opened
"""

import importlib
import json
import os
import random
import socket
import struct
import sys
import time
from pathlib import Path

DIRECTORY = Path(sys.argv[1])
sys.path.append(str(DIRECTORY / "server/tuner"))
pb = importlib.import_module("worker_pb2")
DATA_LOSS, NOT_FOUND, UNAVAILABLE = 15, 5, 14
measured = set()
m = ""


def script():
    return json.loads((DIRECTORY / "script.json").read_text())


def note(action, **details):
    # Never creates the file: a worker may outlive its daemon while the directory is being removed.
    with open(os.open(DIRECTORY / "requests.jsonl", os.O_WRONLY | os.O_APPEND), "w") as log:
        log.write(json.dumps({"action": action, "pid": os.getpid(), **details}) + "\n")


def outcome(name, is_held=False):
    plans = script().get("plans", {})
    plans = script().get("plans_when_held", plans) if is_held else plans
    value = next((value for part, value in plans.items() if part in name), 100)
    return (
        value
        if isinstance(value, str)
        else value * (1 + random.random() * script().get("noise", 0))
    )


def describe(_):
    gpus = [
        pb.Gpu(
            index=index,
            model=model,
            uuid=str(index) * 8,
            capability=script().get("capability", 90),
            multiprocessors=132,
            shared_memory=232448,
            memory=80 << 30,
            bytes_per_microsecond=3e6,
        )
        for index, model in enumerate(script().get("gpus", ["Scripted H100"]))
    ]
    return pb.Response(gpus=gpus, version=script().get("nvrtc", "13.0"), capabilities=[80, 90])


def inspect(_):
    return pb.Response(in_use=script().get("in_use"), nearly_full=script().get("nearly_full"))


def compile_kernel(request):
    note("compile", file=request.source.split('"')[-2])
    return pb.Response(cubin=request.source.encode())


def open_gpu(request):
    note("open", index=request.index, visible=os.environ.get("CUDA_VISIBLE_DEVICES"))
    if request.index in script().get("broken", []):
        return pb.Response(code=UNAVAILABLE, message="it is busy or unavailable")
    return pb.Response()


def prepare(request):
    global m
    m = str(request.problem.matmul.m)
    note("prepare", m=request.problem.matmul.m, memory=request.Memory.Name(request.memory))
    measured.clear()
    while script().get("hold"):
        time.sleep(0.01)
    return pb.Response()


def measure(request):
    note("measure", name=request.name)
    match outcome(request.name):
        case "crash":
            print("an illegal address", flush=True)
            os._exit(1)
        case "hang":
            time.sleep(60)
        case "wrong":
            return pb.Response(code=DATA_LOSS, message="it gives wrong numbers")
        case microseconds:
            measured.add(request.name)
            slowdown = 1.15 if len(measured) <= script().get("slow", 0) else 1
            return pb.Response(microseconds=[microseconds * slowdown])


def race(request):
    note("race", names=list(request.names), held=request.held_multiprocessors)
    if not measured.issuperset(request.names):
        return pb.Response(code=NOT_FOUND, message="not measured")
    races = (DIRECTORY / "requests.jsonl").read_text().count('"race"')
    cublas = script().get("cublas_by_m", {}).get(m, script().get("cublas", 110))
    held = str(request.held_multiprocessors)
    return pb.Response(
        microseconds=[outcome(name, held != "0") for name in request.names],
        cublas_microseconds=script().get("cublas_by_held", {}).get(held, cublas),
        disturbed=races <= script().get("disturbed", 0),
    )


HANDLERS = {
    "describe": describe,
    "inspect": inspect,
    "compile": compile_kernel,
    "open": open_gpu,
    "prepare": prepare,
    "measure": measure,
    "race": race,
}

with socket.socket(fileno=0).makefile("rwb") as channel:
    while header := channel.read(4):
        request = pb.Request.FromString(channel.read(struct.unpack("I", header)[0]))
        action = request.WhichOneof("action")
        handler = HANDLERS.get(action, lambda _: pb.Response())
        response = handler(getattr(request, action))
        time.sleep(script().get("delays", {}).get(action, 0))
        response.turn_microseconds = script().get("turn", 0)
        response.taken_microseconds = script().get("taken", response.turn_microseconds)
        reply = response.SerializeToString()
        channel.write(struct.pack("I", len(reply)) + reply)
        channel.flush()
