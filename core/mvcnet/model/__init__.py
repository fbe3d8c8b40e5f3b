"""An exported model: its manifest, the engines that run it, and its reference lesions."""

from mvcnet.model.applicability import Applicability
from mvcnet.model.assessment import Assessment, assess, assess_each
from mvcnet.model.coding import Coded
from mvcnet.model.embedded import Device, EmbeddedEngine
from mvcnet.model.engine import MAX_BATCH_SIZE, Engine, Tensors
from mvcnet.model.manifest import (
    Manifest,
    ServedModel,
    read_manifest,
    shipped_repository,
)
from mvcnet.model.outline import Outline
from mvcnet.model.outliner_spec import OutlinerSpec
from mvcnet.model.reference import Reference, ReferenceLesion, read_reference

__all__ = [
    "MAX_BATCH_SIZE",
    "Applicability",
    "Assessment",
    "Coded",
    "Device",
    "EmbeddedEngine",
    "Engine",
    "Manifest",
    "Outline",
    "OutlinerSpec",
    "Reference",
    "ReferenceLesion",
    "ServedModel",
    "Tensors",
    "assess",
    "assess_each",
    "read_manifest",
    "read_reference",
    "shipped_repository",
]
