"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "jobs",
        Column(
            "id",
            BigInteger().with_variant(Integer, "sqlite"),
            primary_key=True,
            autoincrement=False,
        ),
        Column("owner", Text, nullable=False),
        Column("queue", Text, nullable=False),
        Column("submitted_at", Double, nullable=False),
        Column("started_at", Double),
        Column("ended_at", Double),
        Column("key", Text),
        Column("round", Integer, nullable=False),
        Column("retry", LargeBinary, nullable=False),
        Column("verdict", LargeBinary),
        Column("final_counts", LargeBinary),
        Column("admitted", LargeBinary, nullable=False),
        Index("jobs_by_end", "ended_at"),
        Index("jobs_by_key", "owner", "key", unique=True),
    )
    op.create_table(
        "attempts",
        Column("job", BigInteger, primary_key=True),
        Column("role", Text, primary_key=True),
        Column("task", Integer, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("node", Text, nullable=False),
        Column("millicores", BigInteger, nullable=False),
        Column("mem_bytes", BigInteger, nullable=False),
        Column("milligpus", BigInteger, nullable=False),
        Column("allocated_at", Double, nullable=False),
        Column("ended_at", Double),
        Column("record", LargeBinary, nullable=False),
        Index("attempts_by_end", "ended_at"),
    )
    op.create_table(
        "nodes",
        Column("name", Text, primary_key=True),
        Column("record", LargeBinary, nullable=False),
    )
    op.create_table(
        "settings",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("hash", Text, primary_key=True),
        Column("info", LargeBinary, nullable=False),
    )
    op.create_table(
        "snapshots",
        Column("owner", Text, primary_key=True),
        Column("digest", Text, primary_key=True),
        Column("stored_at", Double, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
