"""The queues that a job has been moved through, so that its use stays where it happened."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "stays",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("job", BigInteger, nullable=False),
        Column("queue", Text, nullable=False),
        Column("since", Double, nullable=False),
        Column("until", Double),
    )
    op.create_index("stays_by_job", "stays", ["job"])
