"""Calls and results are kept for their owner, within a limit, and no longer than needed."""

from rota.model.records import AttemptId
from rota.store import calls

FIRST, SECOND = AttemptId(7, "main", 0, 1), AttemptId(7, "main", 0, 2)


def test_a_result_is_that_of_one_attempt_and_one_owner(store):
    store.calls.add_calls("ada", "k", {0: b"call"}, now=0)
    for attempt in (FIRST, SECOND, SECOND):
        store.calls.add_result("ada", "k", attempt, bytes([attempt.number]), now=0)
    assert [store.calls.result("ada", "k", each) for each in (FIRST, SECOND)] == [None, b"\2"]
    store.calls.remove("grace", {"k": None})
    assert (store.calls.call("grace", "k", 0), store.calls.call("ada", "k", 0)) == (None, b"call")


def test_room_is_for_each_user_and_comes_back(store, monkeypatch):
    monkeypatch.setattr(calls, "MAX_USER_BYTES", 10)
    assert store.calls.add_calls("ada", "k", {0: bytes(5), 1: bytes(5)}, now=0)
    assert not store.calls.add_calls("ada", "other", {0: bytes(1)}, now=0)
    assert store.calls.add_calls("grace", "k", {0: bytes(10)}, now=0)
    assert store.calls.add_result("ada", "k", FIRST, bytes(10), now=0)
    assert store.calls.jobs_with_most_results("ada", 3) == [7]
    assert store.calls.remove_results("ada", 7) == 10
    store.calls.remove("ada", {"k": [1]})
    assert store.calls.add_calls("ada", "other", {0: bytes(5)}, now=0)
    assert store.calls.call("ada", "k", 0) == bytes(5)


def test_results_outlast_calls_and_neither_goes_while_its_job_is_unfinished(store):
    def left(key):
        return store.calls.call("ada", key, 0), store.calls.result("ada", key, FIRST)

    for key in ("ended", "unfinished"):
        store.calls.add_calls("ada", key, {0: b"call"}, now=100)
        store.calls.add_result("ada", key, FIRST, b"result", now=100)
    in_use = {("ada", "unfinished"), ("grace", "ended")}
    store.calls.purge(calls_before=101, results_before=99, in_use=in_use)
    assert left("ended") == (None, b"result")
    store.calls.purge(calls_before=101, results_before=101, in_use=in_use)
    assert (left("ended"), left("unfinished")) == ((None, None), (b"call", b"result"))
