"""The finished jobs from which run times are predicted."""

import logging
from collections.abc import Iterator
from typing import Any

from msgspec import DecodeError, json
from sqlalchemy import delete, func, select

from rota.model.records import REMEMBERED_RUNS, PastRun
from rota.store.database import Database
from rota.store.schema import runs

log = logging.getLogger(__name__)

_AGES = select(
    runs.c.id,
    func.row_number().over(partition_by=runs.c.owner, order_by=runs.c.id.desc()).label("age"),
).subquery()
_IS_REMEMBERED = runs.c.id.in_(select(_AGES.c.id).where(_AGES.c.age <= REMEMBERED_RUNS))


def run_row(run: PastRun) -> dict[str, Any]:
    return {"owner": run.user, "job": run.job, "record": json.encode(run)}


class PastRuns:
    def __init__(self, database: Database) -> None:
        self._database = database

    def remembered(self) -> Iterator[PastRun]:
        """In the order in which they ended."""
        for row in self._database.read(select(runs).where(_IS_REMEMBERED).order_by(runs.c.id)):
            try:
                yield json.decode(row.record, type=PastRun)
            except (DecodeError, ValueError) as error:
                log.error("the run time of job %d is damaged, and is left out: %s", row.job, error)

    def purge(self) -> None:
        """Drops all but each user's latest."""
        with self._database.writing() as connection:
            connection.execute(delete(runs).where(~_IS_REMEMBERED))
