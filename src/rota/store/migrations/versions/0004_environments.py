"""Environments move out of the jobs' rows, and lists get a table that spares them those rows."""

import json
from hashlib import sha256
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text, bindparam, text

revision = "0004"
down_revision = "0003"

_JOBS_AT_ONCE = 50
_WRITES = {
    "summaries": "INSERT INTO summaries VALUES (:job, :name, :priority, '')",
    "pieces": "INSERT INTO environment_pieces VALUES (:digest, :variables) ON CONFLICT DO NOTHING",
    "environments": "INSERT INTO environments VALUES (:job, :position, :role, :digest)",
    "jobs": "UPDATE jobs SET admitted = :admitted WHERE id = :job",
}


def upgrade() -> None:
    job_id = BigInteger().with_variant(Integer, "sqlite")
    op.create_table(
        "summaries",
        Column("job", job_id, primary_key=True, autoincrement=False),
        Column("name", Text, nullable=False),
        Column("priority", BigInteger, nullable=False),
        Column("output_loss", Text, nullable=False),
    )
    op.create_table(
        "environment_pieces",
        Column("digest", Text, primary_key=True),
        Column("variables", LargeBinary, nullable=False),
    )
    op.create_table(
        "environments",
        Column("job", BigInteger, primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("role", Text, nullable=False),
        Column("digest", Text, nullable=False),
    )
    op.create_index("environments_by_digest", "environments", ["digest"])
    connection = op.get_bind()
    ids = connection.execute(text("SELECT id FROM jobs")).scalars().all()
    some = text("SELECT id, name, admitted FROM jobs WHERE id IN :ids").bindparams(
        bindparam("ids", expanding=True)
    )
    for at in range(0, len(ids), _JOBS_AT_ONCE):
        found = connection.execute(some, {"ids": ids[at : at + _JOBS_AT_ONCE]}).all()
        split = [_split(*row) for row in found]
        for table, statement in _WRITES.items():
            if rows := [row for each in split for row in each.get(table, ())]:
                connection.execute(text(statement), rows)


def _split(job: int, name: str | None, stored: bytes) -> dict[str, list[dict[str, Any]]]:
    try:
        admitted = json.loads(stored)
        spec = admitted["spec"]
        summary = {
            "job": job,
            "name": str(admitted["name"]),
            "priority": int(spec["priority"] or 0),
        }
        holders = {"": spec} | {str(role["name"]): role for role in spec["roles"]}
        found = {role: holder.pop("env", None) for role, holder in holders.items()}
    except (ValueError, TypeError, KeyError):  # it stays as it is, and the server reports it
        return {"summaries": [{"job": job, "name": name or "job", "priority": 0}]}
    pieces, environments = list[dict[str, Any]](), []
    for role, env in found.items():
        if env:
            digest = sha256(variables := _encode(env)).hexdigest()
            environments.append(
                {"job": job, "position": len(pieces), "role": role, "digest": digest}
            )
            pieces.append({"digest": digest, "variables": variables})
    return {
        "summaries": [summary],
        "pieces": pieces,
        "environments": environments,
        "jobs": [{"job": job, "admitted": _encode(admitted)}],
    }


def _encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
