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

REVISION = "2"
CENTER_COLUMNS = ("x_lps_mm", "y_lps_mm", "z_lps_mm")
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
    Column("diameter_mm", Double),  # NULL if it was neither given nor measured
    Column("added_at", Text, nullable=False),
    Column("lesion_id", Text),  # the site's own
    Column("scan_alias", LargeBinary),  # another hash under which its scan has come
    *(Column(name, Double, nullable=False) for name in CENTER_COLUMNS),
    Column("cut_at", BigInteger, nullable=False),  # the tick that stored its present voxels
    Column("probe", LargeBinary),  # see identity.py; NULL until format 1's lesions are embedded
    Index("lesions_by_center", *CENTER_COLUMNS),
    Index("lesions_by_scan", "scan_hash"),
    Index("lesions_by_cut", "cut_at"),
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
    Column("vector", LargeBinary),  # little-endian float32; NULL if it is nobody's neighbour
    Column("findings", Text),  # JSON; NULL in rows of format 1
    Index("vectors_by_tick", "tick"),
)

erasures = Table(
    "erasures",
    metadata,
    Column("tick", _KEY, primary_key=True, autoincrement=False),
    Column("key", BigInteger, nullable=False),
)

# One-way digests of the marks that were ever added, and of the places of erased lesions. A mark
# that is here, and is no stored lesion, was erased.
marks = Table("marks", metadata, Column("digest", LargeBinary, primary_key=True))
