"""Fuzzes SEG, RTSTRUCT and SR: python tests/fuzz/fuzz_dicom_marks.py SECONDS"""

from harness import fuzz, place_marks

# isort: split
import io

import numpy as np
from pydicom import uid

from tests.support.mark_files import SOURCES, ball, ring, rtstruct, seg
from tests.support.phantoms import CENTER
from tests.support.rewriting import item


def coded(value, value_type, **more):
    name = [item(CodeValue=value, CodeMeaning="Nodule")]
    return item(ValueType=value_type, ConceptNameCodeSequence=name, **more)


def report(tool, kind, points):
    image = item(ReferencedSOPInstanceUID=SOURCES[12].SOPInstanceUID)
    shape = coded(
        "111030",
        "SCOORD3D" if np.shape(points)[1] == 3 else "SCOORD",
        GraphicType=kind,
        GraphicData=np.ravel(points).tolist(),
        ContentSequence=[item(ValueType="IMAGE", ReferencedSOPSequence=[image])],
    )
    value = item(NumericValue=9, MeasurementUnitsCodeSequence=[item(CodeValue="mm")])
    content = [
        coded("112039", "TEXT", TextValue=tool),
        coded("121106", "TEXT", TextValue="label"),
        coded("410668003", "NUM", MeasuredValueSequence=[value], ContentSequence=[shape]),
    ]
    return item(
        SOPClassUID=uid.ComprehensiveSRStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="SR",
        ContentSequence=[coded("125007", "CONTAINER", ContentSequence=content)],
    )


def datasets():
    discs = (ball((0, 0, 0), 8) | ball((9, 0, 0), 3)) & (np.arange(25) // 2 == 6)[:, None, None]
    for kind in ("BINARY", "FRACTIONAL", "LABELMAP"):
        yield seg(
            {"a": discs},
            kind,
            **{} if kind == "BINARY" else {"transfer_syntax_uid": uid.RLELossless},
        )
    contours = [ring((0, 0, z), radius, 5) for z in (0, 2) for radius in (9, 4)]
    for geometry in ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "OPEN_PLANAR"):
        yield rtstruct({"a": contours, "b": [[CENTER]], "c": []}, {"c": "ORGAN"}, geometry)
    yield report("a", "POLYLINE", [(20, 20), (30, 20), (30, 28), (20, 28)])
    yield report("a", "CIRCLE", [(20, 20), (25, 20)])
    yield report("a", "MULTIPOINT", ring((0, 0, 0), 5, 3))
    yield report("Cornerstone3DTools@^0.1.0:ArrowAnnotate", "POLYLINE", ring((0, 0, 0), 5, 2))
    yield report("Cornerstone3DTools@^0.1.0:PlanarFreehandROI", "POLYLINE", ring((0, 0, 0), 5, 9))


def seeds():
    for dataset in datasets():
        dataset.ensure_file_meta()
        own = dataset.file_meta.get("TransferSyntaxUID")
        plain = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
        for syntax in (
            [own] if own == uid.RLELossless else [*plain, uid.DeflatedExplicitVRLittleEndian]
        ):
            dataset.file_meta.TransferSyntaxUID = syntax
            buffer = io.BytesIO()
            dataset.save_as(buffer, enforce_file_format=True)
            yield buffer.getvalue()


if __name__ == "__main__":
    fuzz(lambda data: place_marks("a.dcm", data), list(seeds()))
