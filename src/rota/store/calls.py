"""The calls of Python functions and their results, until their owner's client has collected them.

They are found by owner and key, so that knowing a key gives no one another's.
"""

from collections.abc import Container, Mapping, Sequence

from sqlalchemy import ColumnElement, bindparam, delete, func, select

from rota.model.calls import MAX_USER_BYTES
from rota.model.records import AttemptId
from rota.store.database import Database
from rota.store.schema import calls

_CALL = 0  # in the place of an attempt's number
_IS_CALL, _IS_RESULT = calls.c.attempt == _CALL, calls.c.attempt != _CALL
_SIZE = func.coalesce(func.sum(func.length(calls.c.data)), 0)
_ONE = select(calls.c.data).where(*(each == bindparam(each.name) for each in calls.primary_key))


class StoredCalls:
    def __init__(self, database: Database) -> None:
        self._database = database
        # No less than what each user has of calls, and of results, so few additions need a sum.
        self._most_bytes: dict[tuple[str, bool], int] = {}

    def add_calls(self, owner: str, key: str, parts: Mapping[int, bytes], now: float) -> bool:
        """Stores them, unless their owner has no room."""
        if has_room := self._take_room(owner, False, sum(map(len, parts.values()))):
            common = {"owner": owner, "key": key, "attempt": _CALL, "job": None, "stored_at": now}
            rows = [common | {"task": task, "data": data} for task, data in parts.items()]
            with self._database.writing():
                self._database.upsert(calls, rows)
        return has_room

    def add_result(self, owner: str, key: str, of: AttemptId, data: bytes, now: float) -> bool:
        """Stores it in the place of the task's earlier one, unless its owner has no room."""
        if has_room := self._take_room(owner, True, len(data)):
            task = {"owner": owner, "key": key, "task": of.index}
            row = task | {"attempt": of.number, "job": of.job, "stored_at": now, "data": data}
            with self._database.writing() as connection:
                connection.execute(delete(calls).filter_by(**task).where(_IS_RESULT))
                self._database.insert(calls, [row])
        return has_room

    def call(self, owner: str, key: str, task: int) -> bytes | None:
        return self._one(owner=owner, key=key, task=task, attempt=_CALL)

    def result(self, owner: str, key: str, of: AttemptId) -> bytes | None:
        return self._one(owner=owner, key=key, task=of.index, attempt=of.number)

    def jobs_with_most_results(self, owner: str, count: int) -> list[int]:
        query = select(calls.c.job).filter_by(owner=owner).where(_IS_RESULT).group_by(calls.c.job)
        return [row.job for row in self._database.read(query.order_by(_SIZE.desc()).limit(count))]

    def remove(self, owner: str, tasks: Mapping[str, Sequence[int] | None]) -> None:
        """Removes the calls and results of those tasks of each key. None stands for all."""
        with self._database.writing() as connection:
            for key, some in tasks.items():
                whole = delete(calls).filter_by(owner=owner, key=key)
                connection.execute(whole if some is None else whole.where(calls.c.task.in_(some)))

    def remove_results(self, owner: str, job: int) -> int:
        """Returns how many bytes they had."""
        if size := self._size(owner, calls.c.job == job):
            with self._database.writing() as connection:
                connection.execute(delete(calls).filter_by(owner=owner, job=job))
        return size

    def purge(self, calls_before: float, results_before: float, in_use: Container[object]) -> None:
        """Removes what was stored before those times, unless its owner and key are in use."""
        is_old = (_IS_CALL & (calls.c.stored_at < calls_before)) | (
            calls.c.stored_at < results_before
        )
        found = self._database.read(select(calls.c.owner, calls.c.key).where(is_old).distinct())
        if unused := [(owner, key) for owner, key in found if (owner, key) not in in_use]:
            with self._database.writing() as connection:
                for owner, key in unused:
                    connection.execute(delete(calls).filter_by(owner=owner, key=key).where(is_old))

    def _one(self, **primary_key: object) -> bytes | None:
        rows = self._database.read(_ONE, primary_key)
        return rows[0].data if rows else None

    def _size(self, owner: str, which: ColumnElement[bool]) -> int:
        return int(self._database.read(select(_SIZE).where(calls.c.owner == owner, which))[0][0])

    def _take_room(self, owner: str, is_result: bool, size_bytes: int) -> bool:
        held = self._most_bytes.get((owner, is_result))
        if held is None or held + size_bytes > MAX_USER_BYTES:
            held = self._size(owner, _IS_RESULT if is_result else _IS_CALL)
        has_room = held + size_bytes <= MAX_USER_BYTES
        self._most_bytes[owner, is_result] = held + size_bytes * has_room
        return has_room
