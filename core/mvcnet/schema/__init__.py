"""What travels between the SDK and the gateway."""

from mvcnet.schema.diagnosis import (
    Abstention,
    Diagnosis,
    DicomFile,
    Evidence,
    LesionResult,
    ModelIdentity,
    Placement,
    ScanFacts,
    SimilarLesion,
    View,
    ViewEvidence,
)
from mvcnet.schema.inputs import CENTER_FIELDS, Coordinate, Diameter, Input, Lesion, Options, Text
from mvcnet.schema.library import Labelling, StoredLesion, StoredLesions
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
    "HeldScan",
    "Input",
    "Labelling",
    "Lesion",
    "LesionResult",
    "ModelIdentity",
    "Options",
    "PacsRequest",
    "Placement",
    "Problem",
    "ScanFacts",
    "SeriesSummary",
    "SimilarLesion",
    "StoredLesion",
    "StoredLesions",
    "Text",
    "View",
    "ViewEvidence",
]
