"""Whose run it is, what state it is in, and the words of its verdicts."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    for table, names in (
        ("runs", "owner host command first_attempt state cause headline"),
        ("incidents", "time headline advice"),
    ):
        for name in names.split():
            op.add_column(table, sa.Column(name, sa.Text, nullable=False, server_default=""))
    op.add_column("runs", sa.Column("stuck_at", sa.Double))
    op.add_column("runs", sa.Column("summary_every", sa.Double))
    op.add_column("incidents", sa.Column("resolved", sa.Boolean))
