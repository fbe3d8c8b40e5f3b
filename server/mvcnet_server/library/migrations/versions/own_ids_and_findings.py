"""A site's own ids, what a model found, and what tells one lesion from another."""

import json

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_CENTER = ("x_lps_mm", "y_lps_mm", "z_lps_mm")
_ROWS_AT_ONCE = 10_000
_LONGEST_ID = 200


def upgrade() -> None:
    added: dict[str, type[sa.types.TypeEngine[object]]] = {
        "lesion_id": sa.Text,
        "scan_alias": sa.LargeBinary,
        **dict.fromkeys(_CENTER, sa.Double),
        "cut_at": sa.BigInteger,
        "probe": sa.LargeBinary,
    }
    for name, kind in added.items():
        op.add_column("lesions", sa.Column(name, kind))
    _fill_lesions()
    with op.batch_alter_table("lesions") as table:
        table.drop_column("center_lps_mm")
        table.alter_column("diameter_mm", nullable=True)
        for name in (*_CENTER, "cut_at"):
            table.alter_column(name, nullable=False)
    op.create_index("lesions_by_center", "lesions", list(_CENTER))
    op.create_index("lesions_by_scan", "lesions", ["scan_hash"])
    op.create_index("lesions_by_cut", "lesions", ["cut_at"])
    op.add_column("vectors", sa.Column("findings", sa.Text))
    op.create_table("marks", sa.Column("digest", sa.LargeBinary, primary_key=True))


def _fill_lesions() -> None:
    connection = op.get_bind()
    lesions = sa.Table("lesions", sa.MetaData(), autoload_with=connection)
    update = lesions.update().where(lesions.c.key == sa.bindparam("old_key"))
    query = lesions.select().order_by(lesions.c.key).limit(_ROWS_AT_ONCE)
    last_key = 0
    while rows := connection.execute(query.where(lesions.c.key > last_key)).all():
        values = [
            {
                "old_key": row.key,
                "cut_at": row.key,
                "label": _trimmed(row.label),
                "patient_key": _trimmed(row.patient_key),
                # `library import` kept a table's lesion_id in the metadata.
                "lesion_id": _trimmed(json.loads(row.metadata).get("lesion_id")),
                **dict(zip(_CENTER, json.loads(row.center_lps_mm), strict=True)),
            }
            for row in rows
        ]
        connection.execute(update, values)
        last_key = rows[-1].key


def _trimmed(value: object) -> str | None:
    if not isinstance(value, str) or "\0" in value:
        return None
    return value.strip()[:_LONGEST_ID] or None
