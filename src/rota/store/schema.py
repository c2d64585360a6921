"""The tables as they are today. Changing one takes a new file in migrations/versions."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()
# Such a column is left out when its row is written again, which spares its indexes.
_FIXED = {"is_fixed": True}

# What is only ever read whole is JSON, in a binary column.
jobs = Table(
    "jobs",
    metadata,
    Column(
        "id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    Column("owner", Text, nullable=False, info=_FIXED),
    Column("queue", Text, nullable=False),
    Column("submitted_at", Double, nullable=False),
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("key", Text, info=_FIXED),
    Column("round", Integer, nullable=False),
    Column("retry", LargeBinary, nullable=False),
    Column("verdict", LargeBinary),
    Column("final_counts", LargeBinary),
    Column("admitted", LargeBinary, nullable=False),
    Column("master", LargeBinary),
    Column("name", Text),  # in lower case, to search by
    Column("ended_as", Text),
    Column("later_turn", BigInteger),
    Column("requeued_at", Double),
    Column("paused_s", Double, nullable=False, server_default="0"),
    Column("paused_at", Double),
    # So that a search need not read the rows, which are large.
    Index("jobs_to_search", "id", "owner", "queue", "ended_as", "name"),
    Index("jobs_by_end", "ended_at"),
    Index("jobs_by_key", "owner", "key", unique=True),
)

# What a list shows of `jobs.admitted`, so that it need not read that, which may be megabytes.
summaries = Table(
    "summaries",
    metadata,
    Column(
        "job", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    Column("name", Text, nullable=False),
    Column("priority", BigInteger, nullable=False),
    Column("output_loss", Text, nullable=False),
)

environment_pieces = Table(
    "environment_pieces",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("variables", LargeBinary, nullable=False),
    info={"seldom_changes": True},  # so a row is written again only if it differs
)

# `role` is empty for the variables of the job as a whole.
environments = Table(
    "environments",
    metadata,
    Column("job", BigInteger, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("role", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Index("environments_by_digest", "digest"),
)

attempts = Table(
    "attempts",
    metadata,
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
    Column("gpu_model", Text, nullable=False, server_default=""),
    Column("lost_from", Double),  # from when until its end a preemption destroyed its work
    Column("failed_from", Double),  # likewise for a failure
    Column("peak_mem_bytes", BigInteger),
    Column("marks", LargeBinary),  # of `model/use_over_time.py`
    Index("attempts_by_end", "ended_at"),
)

# What the attempts of jobs that are no longer kept had, and when.
past_use = Table(
    "past_use",
    metadata,
    Column("queue", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("gpu_model", Text, nullable=False),
    Column("began", Double, nullable=False),
    Column("ended", Double, nullable=False),
    Column("millicores", BigInteger, nullable=False),
    Column("mem_bytes", BigInteger, nullable=False),
    Column("milligpus", BigInteger, nullable=False),
    Column("lost_from", Double),
    Column("failed_from", Double),
    Column("peak_mem_bytes", BigInteger),
    Column("marks", LargeBinary),
    Column("job", BigInteger),
    Column("name", Text),
    Index("past_use_by_end", "ended"),
)

# Only of jobs that have been moved: each queue that one has been in, and for how long.
stays = Table(
    "stays",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("job", BigInteger, nullable=False),
    Column("queue", Text, nullable=False),
    Column("since", Double, nullable=False),
    Column("until", Double),
    Index("stays_by_job", "job"),
)

# Each job that has been cancelled for what it depends on, with every job that it depends on.
let_down = Table(
    "let_down",
    metadata,
    Column("leader", BigInteger, primary_key=True),
    Column("job", BigInteger, primary_key=True),
    Index("let_down_by_job", "job"),
)

# The latest finished jobs of each user, from which run times are predicted.
runs = Table(
    "runs",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("owner", Text, nullable=False),
    Column("job", BigInteger, nullable=False),
    Column("record", LargeBinary, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("job", BigInteger),
    Column("record", LargeBinary, nullable=False),
    Index("events_by_job", "job"),
)

nodes = Table(
    "nodes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),
)

settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("info", LargeBinary, nullable=False),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("stored_at", Double, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# Attempt 0 of a task is its call, and any other is that attempt's result. Only a result has a job.
calls = Table(
    "calls",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("task", Integer, primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("job", BigInteger),
    Column("stored_at", Double, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
