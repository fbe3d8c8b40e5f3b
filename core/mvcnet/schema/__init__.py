"""What travels between the SDK and the gateway."""

from mvcnet.schema.diagnosis import (
    Abstention,
    Diagnosis,
    DicomFile,
    Evidence,
    Finding,
    LesionResult,
    ModelIdentity,
    NotStored,
    PassedOver,
    Placement,
    ReportKind,
    ScanFacts,
    View,
    ViewEvidence,
)
from mvcnet.schema.inputs import (
    CENTER_FIELDS,
    Coordinate,
    Diameter,
    Extra,
    Input,
    Lesion,
    MarkChoice,
    Options,
    Source,
    Text,
)
from mvcnet.schema.library import Labelling, SimilarLesion, StoredLesion, StoredLesions
from mvcnet.schema.measurements import Measurements
from mvcnet.schema.pacs import PacsRequest
from mvcnet.schema.problem import Problem
from mvcnet.schema.scans import HeldScan, SeriesSummary

__all__ = [
    "CENTER_FIELDS",
    "Abstention",
    "Coordinate",
    "Diagnosis",
    "Diameter",
    "DicomFile",
    "Evidence",
    "Extra",
    "Finding",
    "HeldScan",
    "Input",
    "Labelling",
    "Lesion",
    "LesionResult",
    "MarkChoice",
    "Measurements",
    "ModelIdentity",
    "NotStored",
    "Options",
    "PacsRequest",
    "PassedOver",
    "Placement",
    "Problem",
    "ReportKind",
    "ScanFacts",
    "SeriesSummary",
    "SimilarLesion",
    "Source",
    "StoredLesion",
    "StoredLesions",
    "Text",
    "View",
    "ViewEvidence",
]
