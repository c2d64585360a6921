"""Use by GPU model, and use that outlives its job. Older attempts take their node's model."""

from contextlib import suppress

from alembic import op
from msgspec import DecodeError, json
from sqlalchemy import BigInteger, Column, Double, Text, bindparam, text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("attempts", Column("gpu_model", Text, nullable=False, server_default=""))
    op.create_table(
        "past_use",
        *(Column(name, Text, nullable=False) for name in ("queue", "owner", "gpu_model")),
        *(Column(name, Double, nullable=False) for name in ("began", "ended")),
        *(
            Column(name, BigInteger, nullable=False)
            for name in ("millicores", "mem_bytes", "milligpus")
        ),
    )
    op.create_index("past_use_by_end", "past_use", ["ended"])
    database, nodes_with = op.get_bind(), dict[str, list[str]]()
    for name, record in database.execute(text("SELECT name, record FROM nodes")).all():
        with suppress(DecodeError, LookupError, TypeError):  # it has no GPUs, or is damaged
            nodes_with.setdefault(json.decode(record)["info"]["gpus"][0]["model"], []).append(name)
    update = text("UPDATE attempts SET gpu_model = :model WHERE milligpus > 0 AND node IN :nodes")
    for model, nodes in nodes_with.items():
        stated = update.bindparams(bindparam("nodes", expanding=True))
        database.execute(stated, {"model": model, "nodes": nodes})
