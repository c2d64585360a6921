"""The audit trail, and what jobs are searched by."""

import json

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text, text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "events",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("at", Double, nullable=False),
        Column("kind", Text, nullable=False),
        Column("job", BigInteger),
        Column("record", LargeBinary, nullable=False),
    )
    op.create_index("events_by_job", "events", ["job"])
    op.add_column("jobs", Column("name", Text))
    op.add_column("jobs", Column("ended_as", Text))
    connection = op.get_bind()
    for id, admitted, verdict, ended_at in connection.execute(
        text("SELECT id, admitted, verdict, ended_at FROM jobs")
    ).all():
        state = None if ended_at is None else json.loads(bytes(verdict))["state"]
        connection.execute(
            text("UPDATE jobs SET name = :name, ended_as = :state WHERE id = :id"),
            {"id": id, "name": json.loads(bytes(admitted))["name"].casefold(), "state": state},
        )
    op.create_index("jobs_to_search", "jobs", ["id", "owner", "queue", "ended_as", "name"])
