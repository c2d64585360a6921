"""The finished jobs from which run times are predicted."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "runs",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("owner", Text, nullable=False),
        Column("job", BigInteger, nullable=False),
        Column("record", LargeBinary, nullable=False),
    )
