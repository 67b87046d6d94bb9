"""Workers say which machine they are on."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("workers", sa.Column("machine", sa.Text(), nullable=False, server_default=""))
