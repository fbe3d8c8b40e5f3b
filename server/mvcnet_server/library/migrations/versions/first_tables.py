"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    key = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    clock = op.create_table("clock", sa.Column("tick", sa.BigInteger, nullable=False))
    op.bulk_insert(clock, [{"tick": 0}])
    op.create_table(
        "lesions",
        sa.Column("key", key, primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("label", sa.Text),
        sa.Column("patient_key", sa.Text),
        sa.Column("metadata", sa.Text, nullable=False),
        sa.Column("scan_hash", sa.LargeBinary, nullable=False),
        sa.Column("center_lps_mm", sa.Text, nullable=False),
        sa.Column("diameter_mm", sa.Double, nullable=False),
        sa.Column("added_at", sa.Text, nullable=False),
    )
    op.create_table(
        "regions",
        sa.Column("key", key, primary_key=True, autoincrement=False),
        sa.Column("region", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "vectors",
        sa.Column("key", key, primary_key=True),
        sa.Column("fingerprint", sa.Text, primary_key=True),
        sa.Column("tick", sa.BigInteger, nullable=False),
        sa.Column("vector", sa.LargeBinary),
    )
    op.create_index("vectors_by_tick", "vectors", ["tick"])
    op.create_table(
        "erasures",
        sa.Column("tick", key, primary_key=True, autoincrement=False),
        sa.Column("key", sa.BigInteger, nullable=False),
    )
