"""Each job gains the time for which it has had no task since its start, from its attempts."""

from itertools import groupby
from math import inf

from alembic import op
from sqlalchemy import Column, Double, text

revision = "0014"
down_revision = "0013"

_LEAST_S = 0.5  # most jobs have no longer a pause, so their large rows need not be written


def upgrade() -> None:
    op.add_column("jobs", Column("paused_s", Double, nullable=False, server_default="0"))
    op.add_column("jobs", Column("paused_at", Double))
    connection, changes = op.get_bind(), []
    found = connection.execute(
        text(
            "SELECT jobs.id, jobs.started_at, jobs.ended_at, a.allocated_at, a.ended_at"
            " FROM jobs JOIN attempts AS a ON a.job = jobs.id"
            " WHERE jobs.started_at IS NOT NULL AND jobs.master IS NULL"
            " ORDER BY jobs.id, a.allocated_at"
        ),
        execution_options={"yield_per": 1000},
    )
    for (id, busy_until, ended_at), rows in groupby(found, key=lambda row: tuple(row[:3])):
        paused_s = 0.0
        for *_, began, ended in rows:
            paused_s += max(0, began - busy_until)
            busy_until = max(busy_until, inf if ended is None else ended)
        paused_s += max(0, (ended_at or 0) - busy_until)
        paused_at = busy_until if ended_at is None and busy_until < inf else None
        if paused_s > _LEAST_S or paused_at:
            changes.append({"id": id, "s": paused_s, "at": paused_at})
    if changes:
        connection.execute(
            text("UPDATE jobs SET paused_s = :s, paused_at = :at WHERE id = :id"), changes
        )
