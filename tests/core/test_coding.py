"""A model's codes are its own, and fit into DICOM."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError
from pydicom.sr.codedict import codes

from mvcnet.model import Coded, read_manifest, shipped_repository

FORMAT_1 = Path(__file__).parents[1] / "stored" / "model-repository-1" / "manifest.json"
RELEASED = "75245d62aa18b9bf0fe0918f1b3cac8058d34721600f704f9235b4e7d97d9381"


def coded(concept):
    return Coded(value=concept.value, scheme=concept.scheme_designator, meaning=concept.meaning)


NODULE_IN_LUNG = coded(codes.SCT.Nodule), coded(codes.SCT.Lung)
ANY_LESION = coded(codes.SCT.Lesion), None


def test_the_shipped_model_finds_nodules_in_the_lung():
    manifest = read_manifest(shipped_repository())
    assert (manifest.finding, manifest.finding_site) == NODULE_IN_LUNG


@pytest.mark.parametrize(
    ("name", "fingerprint", "kind", "expected"),
    [
        ("mvcnet-lidc", RELEASED, "lung nodule", NODULE_IN_LUNG),
        ("our-nodules", "0" * 64, "lung nodule", NODULE_IN_LUNG),
        ("mvcnet-lidc", "0" * 64, "lung nodule", ANY_LESION),  # any table, by the default recipe
        ("our-kidneys", "0" * 64, "lesion", ANY_LESION),
    ],
)
def test_format_1_is_coded_as_lung_only_if_it_meant_that(
    tmp_path, name, fingerprint, kind, expected
):
    fields = json.loads(FORMAT_1.read_text()) | {"name": name, "fingerprint": fingerprint}
    fields["applicability"]["lesion_kind"] = kind
    (tmp_path / "manifest.json").write_text(json.dumps(fields))
    manifest = read_manifest(tmp_path)
    assert (manifest.finding, manifest.finding_site) == expected


@pytest.mark.parametrize("meaning", ["", " ", "left\\right", "two\nlines", "x" * 65])
def test_a_code_that_dicom_cannot_hold_is_refused(meaning):
    with pytest.raises(ValidationError, match="meaning"):
        Coded(value="1", scheme="99SITE", meaning=meaning)
