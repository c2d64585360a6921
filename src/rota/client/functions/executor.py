"""`rota.Executor`."""

from __future__ import annotations

import concurrent.futures
import os
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import islice
from types import TracebackType
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, cast

from msgspec import msgpack

from rota.client.client import Client
from rota.client.functions import pickles, script
from rota.client.functions.watcher import Batch, CallFuture, Watcher
from rota.client.submission import job_options
from rota.client.transport import UnreachableError
from rota.model import calls, phrases
from rota.model.errors import DeposedError, InputError, RotaError, UnavailableError, choices
from rota.model.values import MAX_TASKS

if TYPE_CHECKING:
    from rota.client.keywords import JobOptions

P = ParamSpec("P")
T = TypeVar("T")

_NOT_FOR_FUNCTIONS = {
    **dict.fromkeys(["array", "grid", "each_line", "task_ids"], "`map` makes the array"),
    **dict.fromkeys(["file", "base", "roles", "script", "master"], "the function is the program"),
    **dict.fromkeys(["service", "check", "idle", "share", "every"], "a call ends with its result"),
    **dict.fromkeys(["once", "min_failed", "min_succeeded"], "each task makes its call"),
    "job_retries": "`retries` is what runs a call again",
}


class Executor(concurrent.futures.Executor):
    """Runs each call as a job, and each `map` as one array. `options` are `Client.submit`'s.

    `python` is the interpreter on the nodes. `max_running` caps the tasks of each map.
    """

    def __init__(
        self,
        *,
        python: str | os.PathLike[str] | None = None,
        max_running: int | None = None,
        client: Client | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        _check(options, max_running)
        self._options: Mapping[str, Any] = options
        self._python, self._max_running = os.fspath(python) if python else None, max_running
        self._client = client or Client()
        self._transport = self._client._transport
        self._watcher = Watcher(self._transport)
        self._submitting, self._is_shut_down = threading.Lock(), False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Queues the call as a job, whose id is the future's `job_id`."""
        [future] = self._start(fn, [[(args, kwargs)]], is_array=False)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Queues one array, each task of which makes `chunksize` calls. Results come in order."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        items = ((args, {}) for args in zip(*iterables, strict=False))  # type: ignore[var-annotated]
        chunks = [*islice(iter(lambda: [*islice(items, chunksize)], []), MAX_TASKS + 1)]
        if len(chunks) > MAX_TASKS:
            raise InputError(f"a map has at most {MAX_TASKS:,} tasks; give a larger chunksize")
        return self._in_order(self._start(fn, chunks, is_array=True), deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. Ctrl-C during the wait cancels the jobs, running or not."""
        with self._submitting:
            self._is_shut_down = True
        if cancel_futures:
            self._watcher.withdraw(self._watcher.open_futures())
        if wait:
            self._watcher.wait()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, KeyboardInterrupt):  # which would have reached a pool's workers too
            self._watcher.cancel_jobs()
        self.shutdown()

    def _in_order(self, futures: list[Future[Any]], deadline: float | None) -> Iterator[Any]:
        futures.reverse()  # so that each result is let go of once it has been given
        try:
            while futures:
                futures[-1].result(None if deadline is None else deadline - time.monotonic())
                yield from futures.pop().result()
        finally:
            self._watcher.withdraw(each for each in futures if isinstance(each, CallFuture))

    def _start(
        self, fn: Callable[..., Any], tasks: Sequence[pickles.Arguments], is_array: bool
    ) -> list[Future[Any]]:
        parts, futures = _pickled(fn, tasks)
        with self._submitting:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if indices := [each for each in parts if each != calls.FUNCTION]:
                batch, notes = self._submit(_name_of(fn), parts, indices if is_array else None)
                futures |= self._watcher.watch(batch, indices)
                for note in notes:
                    warnings.warn(note, stacklevel=3)
        return [futures[index] for index in range(len(tasks))]

    def _submit(
        self, name: str, parts: dict[int, bytes], array: list[int] | None
    ) -> tuple[Batch, list[str]]:
        key, stated = os.urandom(16).hex(), self._options
        options = {**stated, "name": stated.get("name") or name, "access": True}
        options["script"] = script.text(is_array=bool(array))
        command = script.command(self._python, has_image=bool(stated.get("image")))
        options["env"] = {**(stated.get("env") or {}), calls.VARIABLE: key}
        if array:
            is_whole = array[-1] == len(array) - 1
            indices = f"0-{array[-1]}" if is_whole else ",".join(map(str, array))
            options["array"] = indices + f"%{self._max_running}" * bool(self._max_running)
        try:
            for upload in _uploads(parts):
                self._upload(key, upload)
            job = self._client.submit(command, **cast("JobOptions", options))
        except UnavailableError:
            raise
        except BaseException:  # without its calls, a job that was taken all the same does nothing
            with suppress(RotaError):  # the server removes them by itself in time
                unused = calls.Collected({key: None})
                self._transport.call_once("POST", "/calls/collected", type(None), unused)
            raise
        return Batch(job.id, key, bool(array)), job.warnings

    def _upload(self, key: str, parts: bytes) -> None:
        with suppress(UnreachableError, DeposedError):  # the server is usually there
            return self._transport.call_once("PUT", f"/calls/{key}", type(None), parts)
        self._client.start_if_needed()
        return self._transport.call("PUT", f"/calls/{key}", type(None), parts)


def _check(options: Mapping[str, Any], max_running: int | None) -> None:
    for key, value in options.items():
        if value and key in _NOT_FOR_FUNCTIONS:
            raise InputError(f"an Executor takes no {key!r}, as {_NOT_FOR_FUNCTIONS[key]}")
        if key == "max_workers":
            raise InputError("the cluster decides how many calls run; `max_running` caps a map's")
        if key not in job_options():
            valid = {*job_options(), "python", "max_running"} - _NOT_FOR_FUNCTIONS.keys()
            raise InputError(f"unknown option {key!r}; {choices(key, valid)}")
    if not isinstance(options.get("env") or {}, Mapping):
        raise InputError("env: give a mapping, like {'KEY': 'VALUE'}")
    if max_running is not None and not (isinstance(max_running, int) and max_running > 0):
        raise InputError("max_running: give a whole number, from 1 up")


def _pickled(
    fn: Callable[..., Any], tasks: Sequence[pickles.Arguments]
) -> tuple[dict[int, bytes], dict[int, Future[Any]]]:
    """The parts to upload, and a failed future for each task that cannot be pickled."""
    try:
        parts = {calls.FUNCTION: pickles.of_function(fn)}
    except Exception as error:
        return {}, dict.fromkeys(range(len(tasks)), _failed(error))
    failed, size_bytes = {}, 0
    for index, arguments in enumerate(tasks):
        try:
            parts[index] = pickles.of_arguments(arguments)
        except Exception as error:
            failed[index] = _failed(error)
            continue
        pickles.check_size(parts[calls.FUNCTION], parts[index])
        if (size_bytes := size_bytes + len(parts[index])) > calls.MAX_USER_BYTES:
            raise InputError(
                f"the map's arguments are over {phrases.size(calls.MAX_USER_BYTES)} when pickled; "
                "bind what all calls share with functools.partial, or pass it in a file"
            )
    return parts, failed


def _failed(error: Exception) -> Future[Any]:
    future = Future[Any]()
    vars(future)["job_id"] = None
    future.set_exception(error)
    return future


def _uploads(parts: Mapping[int, bytes]) -> Iterator[bytes]:
    some, size_bytes = dict[int, bytes](), 0
    for index, part in parts.items():
        if len(some) == calls.MAX_PARTS or size_bytes + len(part) > calls.MAX_BYTES:
            yield msgpack.encode(some)
            some, size_bytes = {}, 0
        some[index], size_bytes = part, size_bytes + len(part)
    yield msgpack.encode(some)


def _name_of(fn: Callable[..., Any]) -> str:
    while isinstance(fn, partial):
        fn = fn.func
    return re.sub(r"\W", "", str(getattr(fn, "__name__", type(fn).__name__)))[:100] or "function"
