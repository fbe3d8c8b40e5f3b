"""Fuzzes Slicer's markups and the values of masks: python tests/fuzz/fuzz_markups.py SECONDS"""

from harness import fuzz, place_marks

# isort: split
import json

import numpy as np

from tests.support.phantoms import CENTER

NAMES = ("a.mrk.json", "a.fcsv", "a.seg.nrrd", "a.csv")
FCSV = (
    "# Markups fiducial file version = 5.6\n# CoordinateSystem = LPS\n"
    "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
    '1,11,-23,41,0,0,0,1,1,1,0,"a, b",,\r,2,0\r\n2,12.5,-24,4e1,0,0,0,1,1,1,0,iso,,,2,0\n'
)
NRRD = (
    "NRRD0004\ntype: float\ndimension: 4\nspace: LPS\nsizes: 2 3 3 2\nencoding: ascii\n"
    "space directions: none (1,0,0) (0,0,2) (0,1,0)\nspace origin: (11,-23,41)\n"
)
SEGMENTS = (
    "Segment0_Name:=a\nSegment0_Layer:=1\nSegment0_LabelValue:=2\nSegment1_ID:=b\n"
    "Segment1_Tags:=TerminologyEntry:x~SCT^123037004^y~SCT^1^Nodule|\n"
)


def target(data):
    place_marks(NAMES[sum(data[:1]) % len(NAMES)], data[1:])


def markup(kind, offsets, **more):
    points = [
        {"label": "a", "position": (CENTER + offset).tolist(), "positionStatus": "defined"}
        for offset in offsets
    ]
    frame = {"coordinateSystem": "LPS", "coordinateUnits": "mm"}
    return {"type": kind, "controlPoints": points, **frame, **more}


def seeds():
    hook = [(0, 0, 0), (9, 0, 0), (9, 2, 0), (2, 2, 0), (2, 9, 1), (0, 9, 1)]
    markups = [
        markup("Fiducial", np.eye(3)),
        markup("Line", hook[:2], name="b"),
        markup("ClosedCurve", hook),
        markup("Angle", hook[:3]),
        markup("ROI", [], center=CENTER.tolist(), size=[5, 9, 7]),
    ]
    for chosen in (markups, *([one] for one in markups)):
        yield b"\0" + json.dumps({"markups": chosen}).encode()
    for encoding in ("utf-8", "utf-16"):
        yield b"\1" + FCSV.encode(encoding)
    yield b"\3label,l,p,s,defined\nF-1,11,-23,41.5,1\nF-2,0,0,0,0\n"
    for fields in ("", SEGMENTS):
        for values in ("0 0 1 2 1 0 ", "0 .2 .7 1 .5 0 ", "0 0 64 128 255 191 "):
            yield b"\2" + f"{NRRD}{fields}\n{values * 6}".encode()


if __name__ == "__main__":
    fuzz(target, list(seeds()))
