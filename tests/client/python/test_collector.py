"""Pauses of the garbage collector leave it as the job had it."""

import gc
import os
import weakref

import pytest
from kerncache._hooks import collector


class Cycle:
    def __init__(self):
        self.itself = self


def make_much():
    return [[] for _ in range(20_000)]


def is_young(value):
    return any(each is value for generation in (0, 1) for each in gc.get_objects(generation))


def test_what_a_large_import_makes_is_old_at_once_and_can_still_be_freed():
    with collector.importing():
        made, garbage = make_much(), weakref.ref(Cycle())
    assert gc.isenabled()
    assert not is_young(made[-1])
    gc.collect()
    assert garbage() is None


def test_a_small_import_leaves_garbage_young():
    gc.collect()
    with collector.importing():
        garbage = weakref.ref(Cycle())
    gc.collect(0)
    assert garbage() is None


def test_what_the_job_has_frozen_stays_frozen():
    garbage = weakref.ref(Cycle())
    gc.freeze()
    try:
        with collector.importing():
            made = make_much()
        gc.collect()
        assert made and garbage() is not None
    finally:
        gc.unfreeze()


def test_a_collector_that_the_job_has_switched_off_stays_off():
    gc.disable()
    try:
        with collector.importing():
            make_much()
        assert not gc.isenabled()
    finally:
        gc.enable()


def full_collections():
    return gc.get_stats()[2]["collections"]


def test_no_full_collection_follows_a_compile_unless_compiles_go_on(monkeypatch):
    monkeypatch.setattr(collector, "_delay", 0)
    gc.collect()
    before, kept = full_collections(), []

    def compile_and_run():
        with collector.without_full_collections():
            for _ in range(60):  # As much as a small model's compile brings about.
                kept.append([[] for _ in range(10_000)])
                gc.collect(1)
            garbage = weakref.ref(Cycle())
        make_much()
        return garbage

    assert compile_and_run()() is None
    assert full_collections() == before
    for _ in range(3):
        compile_and_run()
    assert full_collections() > before


@pytest.mark.parametrize("pause", [collector.importing, collector.without_full_collections])
def test_a_child_that_is_forked_during_a_pause_collects_as_usual(pause):
    usual = gc.isenabled(), gc.get_threshold()
    with pause():
        assert (gc.isenabled(), gc.get_threshold()) != usual
        if not (child := os.fork()):
            os._exit((gc.isenabled(), gc.get_threshold()) != usual)
    assert os.waitpid(child, 0)[1] == 0
    assert (gc.isenabled(), gc.get_threshold()) == usual
