"""The library's tables, as the newest migration leaves them."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

REVISION = "1"
metadata = MetaData()
_KEY = BigInteger().with_variant(Integer(), "sqlite")

# One row. Every write takes its ticks from here, and so holds the row until it commits: writes
# become visible in the order of their ticks, and a gateway catches up by asking for later ones.
clock = Table("clock", metadata, Column("tick", BigInteger, nullable=False))

lesions = Table(
    "lesions",
    metadata,
    Column("key", _KEY, primary_key=True, autoincrement=False),  # the tick that added it
    Column("id", Text, nullable=False, unique=True),
    Column("label", Text),
    Column("patient_key", Text),
    Column("metadata", Text, nullable=False),
    Column("scan_hash", LargeBinary, nullable=False),
    Column("center_lps_mm", Text, nullable=False),
    Column("diameter_mm", Double, nullable=False),
    Column("added_at", Text, nullable=False),
)

# Apart from the lesions, so that loading the index reads no pixels.
regions = Table(
    "regions",
    metadata,
    Column("key", _KEY, primary_key=True, autoincrement=False),
    Column("region", LargeBinary, nullable=False),
)

vectors = Table(
    "vectors",
    metadata,
    Column("key", _KEY, primary_key=True),
    Column("fingerprint", Text, primary_key=True),
    Column("tick", BigInteger, nullable=False),
    Column("vector", LargeBinary),  # little-endian float32; NULL if the region is too small
    Index("vectors_by_tick", "tick"),
)

erasures = Table(
    "erasures",
    metadata,
    Column("tick", _KEY, primary_key=True, autoincrement=False),
    Column("key", BigInteger, nullable=False),
)
