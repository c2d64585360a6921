"""`rota.Executor` does what `ProcessPoolExecutor` does. Each test runs on both."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import traceback
from concurrent import futures
from contextlib import closing
from pathlib import Path

import pytest

import rota
from tests.support import callables as its
from tests.support.live import Site, is_alive, until, words_in
from tests.support.needs import PROJECT

SLOTS = 2
# A pool takes this many calls as running: one for each worker, and those that it has queued.
FILLERS = 2 * SLOTS + 1
KINDS = {"pool": f"ProcessPoolExecutor({SLOTS})", "rota": "rota.Executor()"}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("small"))) as site:
        site.server()
        site.agent("n", "--cpus", str(SLOTS))
        yield site


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture(params=KINDS)
def executor(request, small, gate):
    is_pool = request.param == "pool"
    with (
        futures.ProcessPoolExecutor(SLOTS) if is_pool else rota.Executor(client=small.client) as it
    ):
        yield it
        gate.touch()
    small.clear()


def fill(executor, gate):
    """Takes up every slot, so that a further call waits."""
    fillers = [executor.submit(its.held, gate, at) for at in range(FILLERS)]
    until(lambda: all(each.running() for each in fillers[:SLOTS]))
    return fillers


def test_submit_passes_arguments_and_gives_the_value(executor):
    future = executor.submit(its.echo, 1, "é\0", fn=b"\xff", self=None)
    assert isinstance(future, futures.Future)
    assert future.result() == ((1, "é\0"), {"fn": b"\xff", "self": None})
    assert (future.done(), future.running(), future.cancel()) == (True, False, False)
    assert type(executor.submit(ValueError, "a value").result()) is ValueError


def test_map(executor):
    assert [*executor.map(pow, range(3), iter([2, 3, 4, 5]))] == [0, 1, 16]
    assert [*executor.map(abs, range(0, -7, -1), chunksize=3)] == [*range(7)]
    assert [*executor.map(abs, [])] == [*executor.map(abs)] == []
    with pytest.raises(ValueError, match="chunksize"):
        executor.map(abs, [1], chunksize=0)


def test_map_keeps_the_order_whichever_call_ends_first(executor, gate):
    (other := gate.with_name("open")).touch()
    results = executor.map(its.held, [gate, other, other.parent], "abc")
    until(Path(f"{other.parent}.begun").exists)
    gate.touch()
    assert [*results] == ["a", "b", "c"]


@pytest.mark.parametrize(("bad", "error"), [(0, ZeroDivisionError), (threading.Lock(), TypeError)])
def test_map_raises_when_it_comes_to_a_failure(executor, bad, error):
    results = executor.map(its.inverse, [2, bad, 4])
    assert next(results) == 0.5
    with pytest.raises(error):
        next(results)


@pytest.mark.parametrize("way", ["timeout", "close"])
def test_a_map_that_is_left_cancels_the_calls_that_have_not_begun(executor, gate, way):
    last = gate.with_name("last")
    gates = [*[gate.parent] * (way == "close"), *[gate] * (FILLERS + 1), last]
    last.touch()
    results = executor.map(its.held, gates, timeout=0.1 if way == "timeout" else None)
    if way == "timeout":
        with pytest.raises(TimeoutError):
            next(results)
    else:
        next(results)
        results.close()
    gate.touch()
    executor.shutdown()
    assert not Path(f"{last}.begun").exists()


def test_an_exception_has_its_remote_traceback(executor):
    error = executor.submit(its.throw, KeyError, "gone").exception()
    assert (type(error), error.args) == (KeyError, ("gone",))
    assert "in throw\n    raise kind(*args)" in "".join(traceback.format_exception(error))


def test_system_exit_is_an_exception_like_any_other(executor):
    errors = [each.exception() for each in [executor.submit(its.leave, code) for code in (0, 3)]]
    assert [(type(each), each.code) for each in errors] == [(SystemExit, 0), (SystemExit, 3)]


def test_what_cannot_be_pickled_fails_only_its_own_future(executor):
    calls = [(its.lock,), (its.throw_lock,), (its.echo, its.lock()), (its.lock().acquire,)]
    for future in [executor.submit(*each) for each in calls]:
        with pytest.raises(TypeError, match="cannot pickle"):
            future.result()
    assert executor.submit(abs, -1).result() == 1


def test_only_a_call_that_has_not_begun_can_be_cancelled(executor, gate):
    first, *_ = fill(executor, gate)
    late, told = executor.submit((mark := gate.with_name("mark")).touch), []
    late.add_done_callback(told.append)
    assert (late.running(), late.cancel(), late.cancel(), first.cancel()) == (
        False,
        True,
        True,
        False,
    )
    assert (late.cancelled(), told) == (True, [late])
    with pytest.raises(futures.CancelledError):
        late.result()
    gate.touch()
    assert futures.wait([first, late]).done == {first, late}
    executor.shutdown()
    assert (first.result(), mark.exists()) == (0, False)


def test_wait_and_as_completed(executor, gate):
    slow, bad = executor.submit(its.held, gate), executor.submit(its.inverse, 0)
    assert futures.wait([slow, bad], return_when=futures.FIRST_EXCEPTION) == ({bad}, {slow})
    with pytest.raises(TimeoutError):
        slow.result(timeout=0.01)
    completed = futures.as_completed([slow, bad])
    assert next(completed) is bad
    gate.touch()
    assert [*completed] == [slow]


def test_a_callback_may_fail_or_submit(executor, gate):
    first, later = executor.submit(its.held, gate, -2), []
    first.add_done_callback(lambda _: 1 / 0)
    first.add_done_callback(lambda done: later.append(executor.submit(abs, done.result())))
    gate.touch()
    assert until(lambda: later)[0].result() == 2


def test_shutdown_can_cancel_and_need_not_wait(executor, gate):
    first, *_ = fill(executor, gate)
    late = executor.submit(abs, 1)
    executor.shutdown(wait=False, cancel_futures=True)
    until(late.cancelled)
    assert not first.done()
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)
    gate.touch()
    assert first.result() == 0


def test_a_with_block_waits_even_after_an_error(executor):
    with pytest.raises(KeyError), executor:  # noqa: PT012
        future = executor.submit(abs, -1)
        raise KeyError
    assert future.result(timeout=0) == 1


def test_asyncio(executor):
    async def both():
        run = asyncio.get_running_loop().run_in_executor
        calls = (run(executor, its.inverse, each) for each in (2, 0))
        return await asyncio.gather(*calls, return_exceptions=True)

    value, error = asyncio.run(both())
    assert (value, type(error)) == (0.5, ZeroDivisionError)


def program(site, kind, body):
    head = "import rota\nfrom concurrent.futures import *\nfrom tests.support.callables import *\n"
    text = head + body.replace("EXECUTOR", KINDS[kind])
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    return subprocess.Popen([sys.executable, "-c", text], cwd=PROJECT, env=site.env, **how)


@pytest.mark.parametrize("kind", KINDS)
def test_a_program_that_ends_waits_for_its_calls(small, kind):
    body = "EXECUTOR.submit(abs, -7).add_done_callback(lambda done: print(done.result()))"
    assert program(small, kind, body).communicate(timeout=60) == (b"7\n", b"")


@pytest.mark.parametrize(
    "body",
    [
        "with EXECUTOR as it: CALL.result()",
        "with EXECUTOR as it: CALL",
        "it = EXECUTOR; CALL.result()",
        "it = EXECUTOR; CALL",
    ],
)
def test_ctrl_c_stops_the_calls_that_run(small, gate, body):
    """The standard library's pool is no oracle here, as it sometimes hangs at Ctrl-C."""
    process = program(small, "rota", body.replace("CALL", f"it.submit(held, {str(gate)!r})"))
    try:
        [pid] = words_in(Path(f"{gate}.begun"))
        os.killpg(process.pid, signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        until(lambda: not is_alive(pid))
    finally:
        gate.touch()
