"""The futures of one executor, and the one thread that keeps them in step with the server."""

import atexit
import logging
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from typing import Any

from rota.client.batches import edit_in_batches
from rota.client.functions import pickles
from rota.client.transport import Transport
from rota.model.calls import MAX_JOBS, Calls, Change, Collected, Selection
from rota.model.errors import AccessError, CallError, InputError, RotaError
from rota.model.records import State
from rota.model.values import MAX_TASKS

log = logging.getLogger("rota")

# Between two looks, it pauses for this part of the time for which nothing has happened.
_PAUSE_SHARE, _SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 0.02, 2
_PAUSE_FOR_EACH_JOB_S, _PAUSE_FOR_EACH_CALL_S = 1e-4, 5e-6  # which the server has to look at


class CancelledCallError(CallError, CancelledError):
    """A call's job was cancelled, and not through its future."""


@dataclass
class Batch:
    """A job, and those of its calls that have not ended."""

    job: str
    key: str
    is_array: bool
    open: dict[int, "CallFuture"] = field(default_factory=dict)
    started: set[int] = field(default_factory=set)


class CallFuture(Future[Any]):
    """The future of one task of a map, whose result is a list, or of a job that is one call."""

    def __init__(self, watcher: "Watcher", batch: Batch, index: int) -> None:
        super().__init__()
        self.job_id = batch.job
        self._watcher, self.batch, self.index = watcher, batch, index

    def cancel(self) -> bool:
        """Only the server knows whether the call has begun, so this asks it."""
        self._watcher.withdraw([self])
        return self.cancelled()


class Watcher:
    """Whoever takes a future out of its batch settles it, so none is settled twice."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        # Re-entrant, as the collection of a map's iterator may withdraw calls at any point.
        self._lock = threading.RLock()  # over the fields below, and never held in a callback
        self._withdrawing = threading.RLock()  # so that no call's own cancellation comes as news
        self._batches: dict[str, Batch] = {}
        self._collected: dict[str, list[int] | None] = {}  # which the server is yet to be told
        self._thread: threading.Thread | None = None
        self._stirred, self._is_idle = threading.Event(), threading.Event()
        self._is_idle.set()

    def watch(self, batch: Batch, indices: Iterable[int]) -> dict[int, CallFuture]:
        futures = {index: CallFuture(self, batch, index) for index in indices}
        with self._lock:
            batch.open |= futures
            self._batches[batch.job] = batch
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="rota", daemon=True)
                self._thread.start()
                self._is_idle.clear()
                _BUSY.add(self)
        self._stirred.set()
        return futures

    def open_futures(self) -> list[CallFuture]:
        with self._lock:
            return [it for batch in self._batches.values() for it in batch.open.values()]

    def wait(self) -> None:
        """Waits until every future is done, and its callbacks have run. Ctrl-C cancels the jobs."""
        if self._thread is threading.current_thread():
            raise RuntimeError("a future's callback cannot wait for its own executor")
        try:
            while not self._is_idle.wait(0.5):  # on Windows, Ctrl-C ends no wait without a limit
                pass
        except KeyboardInterrupt:
            self.cancel_jobs()
            raise

    def cancel_jobs(self) -> None:
        """Cancels the jobs, running or not, and ends their futures without waiting for them."""
        jobs = [*dict.fromkeys(each.job_id for each in self.open_futures())]
        try:
            outcomes = edit_in_batches(self._transport, "cancel", jobs)
            for refusal in (each for each in outcomes.values() if isinstance(each, RotaError)):
                log.warning("rota: a job was not cancelled: %s", refusal)
        except RotaError as error:
            log.warning("rota: %s; run `rota cancel %s`", error, " ".join(jobs))
        finally:
            self._give_up(CancelledCallError("its job was cancelled by Ctrl-C"))

    def withdraw(self, futures: Iterable[CallFuture]) -> None:
        """Cancels those that have not begun. If the server cannot be asked, they go on."""
        taken: list[CallFuture | None] = []
        try:
            with self._withdrawing:
                waiting: defaultdict[str, set[int]] = defaultdict(set)
                with self._lock:
                    for each in futures:
                        if each.index in each.batch.open and each.index not in each.batch.started:
                            waiting[each.job_id].add(each.index)
                    keys = {job: self._batches[job].key for job in waiting}
                asked = (Calls(job, keys[job], frozenset(waiting[job])) for job in waiting)
                for part in _in_requests(asked):
                    done = self._transport.call("POST", "/calls/withdraw", list[list[int]], part)
                    for calls, indices in zip(part.jobs, done, strict=True):
                        taken += [self._take(calls.job, index) for index in indices]
        except RotaError as error:
            log.warning("rota: calls could not be cancelled, and may yet run: %s", error)
        finally:
            for future in filter(None, taken):
                Future.cancel(future)
                future.set_running_or_notify_cancel()  # which tells `wait` and `as_completed`
            if taken:
                self._stirred.set()

    def _give_up(self, error: BaseException) -> None:
        """Ends every future with that error."""
        taken = [self._take(each.job_id, each.index) for each in self.open_futures()]
        for future in filter(None, taken):
            future.set_exception(error)
        self._stirred.set()

    def _take(self, job: str, index: int, has_result: bool = False) -> CallFuture | None:
        with self._lock:
            if not ((batch := self._batches.get(job)) and (future := batch.open.pop(index, None))):
                return None
            batch.started.discard(index)
            if not batch.open:
                del self._batches[job]
                self._collected[batch.key] = None
            elif has_result and (some := self._collected.setdefault(batch.key, [])) is not None:
                some.append(index)
            return future

    def _run(self) -> None:
        active_at, is_away = time.monotonic(), False
        while True:
            self._stirred.clear()
            try:
                if self._look():
                    active_at = time.monotonic()
                is_away = False
            except (AccessError, InputError) as error:
                self._give_up(error)
            except RotaError as error:  # the jobs go on, and their results are kept
                if not is_away:
                    log.warning("rota: still waiting for results: %s", error)
                is_away = True
            except BaseException as error:  # or the futures would be waited on for ever
                self._give_up(error)
            with self._lock:
                if not self._batches and (is_away or not self._collected):
                    self._thread = None
                    self._is_idle.set()
                    _BUSY.discard(self)
                    return
                calls = sum(len(batch.open) for batch in self._batches.values())
                jobs = len(self._batches)
            time.sleep(
                _SHORTEST_PAUSE_S + jobs * _PAUSE_FOR_EACH_JOB_S + calls * _PAUSE_FOR_EACH_CALL_S
            )
            idle_s = time.monotonic() - active_at
            if self._stirred.wait(min(idle_s * _PAUSE_SHARE, _LONGEST_PAUSE_S)):
                active_at = time.monotonic()

    def _look(self) -> bool:
        """Asks the server once about all calls. Returns whether any has begun or ended."""
        with self._lock:
            asked = [
                Calls(each.job, each.key, frozenset(each.open), frozenset(each.started))
                for each in self._batches.values()
            ]
        has_news = False
        for part in _in_requests(asked):
            changes = self._transport.call("POST", "/calls/changes", list[Change], part)
            has_news |= bool(changes)
            with self._withdrawing:
                pass  # any of these that a withdrawal has cancelled are now taken
            for change in changes:
                self._apply(change)
            self._tell_collected()
        self._tell_collected()
        return has_news

    def _apply(self, change: Change) -> None:
        if not change.state.ended:
            with self._lock:
                batch = self._batches.get(change.job)
                if batch and (future := batch.open.get(change.index)):
                    batch.started.add(change.index)
                    future.set_running_or_notify_cancel()
        elif future := self._take(change.job, change.index, change.result is not None):
            if isinstance(found := _outcome(change, future.batch.is_array), BaseException):
                future.set_exception(found)
            else:
                future.set_result(found if future.batch.is_array else found[0])

    def _tell_collected(self) -> None:
        while True:
            with self._lock:
                keys = [*self._collected][:MAX_JOBS]
                told = {key: self._collected.pop(key) for key in keys}
            if not told:
                return
            try:
                self._transport.call("POST", "/calls/collected", type(None), Collected(told))
            except RotaError as error:  # the server removes them by itself in time
                log.debug("rota: collected results stay on the server: %s", error)


def _outcome(change: Change, is_array: bool) -> list[Any] | BaseException:
    if change.result is not None:
        where = f"task {change.job}.{change.index}" if is_array else f"job {change.job}"
        return pickles.outcome(change.result, where)
    return (CancelledCallError if change.state is State.CANCELLED else CallError)(change.message)


def _in_requests(jobs: Iterable[Calls]) -> Iterator[Selection]:
    part, count = list[Calls](), 0
    for each in jobs:
        if len(part) == MAX_JOBS or count + len(each.indices) > MAX_TASKS:
            yield Selection(part)
            part, count = [], 0
        part.append(each)
        count += len(each.indices)
    if part:
        yield Selection(part)


_BUSY: set[Watcher] = set()


@atexit.register
def _finish() -> None:
    """As with a pool, a program that ends waits for its calls, unless Ctrl-C has ended it."""
    try:
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            for watcher in [*_BUSY]:
                watcher.wait()
    finally:
        for watcher in [*_BUSY]:
            watcher.cancel_jobs()


if hasattr(os, "register_at_fork"):  # a child has no thread to wait for, and no jobs of its own
    os.register_at_fork(after_in_child=_BUSY.clear)
