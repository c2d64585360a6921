"""What a job's own master has said."""

from alembic import op
from sqlalchemy import Column, LargeBinary

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", Column("master", LargeBinary))
