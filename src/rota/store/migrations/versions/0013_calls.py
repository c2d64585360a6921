"""The calls of Python functions, and their results."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "calls",
        Column("owner", Text, primary_key=True),
        Column("key", Text, primary_key=True),
        Column("task", Integer, primary_key=True),
        Column("attempt", Integer, primary_key=True),
        Column("job", BigInteger),
        Column("stored_at", Double, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
