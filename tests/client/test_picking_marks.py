"""Masks and named marks, through every interface."""

import argparse
import csv

import httpx
import pytest
import SimpleITK as sitk

from mvcnet_client.commands.arguments import add_lesion_arguments
from mvcnet_server.demo.synthetic import NODULES
from tests.support.checks import refused


@pytest.mark.parametrize("way", ["read here", "uploaded", "held"])
def test_a_mask_gives_its_lesions_their_volumes_and_what_was_passed_over(
    client, chest_volume, chest_labels, way
):
    scan = client.hold_scan(chest_volume) if way == "held" else chest_volume

    def diagnose(mask, **options):
        return client.diagnose(scan, annotations=mask, upload=way == "uploaded", **options)

    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.Execute(sitk.ReadImage(chest_labels))
    found = diagnose(chest_labels)
    assert [(lesion.id, lesion.mark_volume_mm3) for lesion in found.lesions] == [
        ("Nodule, right", pytest.approx(shapes.GetPhysicalSize(1))),
        ("Nodule 2", pytest.approx(shapes.GetPhysicalSize(2))),
    ]
    assert [(mark.name, "a couch" in mark.reason) for mark in found.passed_over] == [
        ("Couch", True)
    ]
    picked = diagnose(chest_labels, mark_names=["nodule, right", "Couch"])
    assert [lesion.id for lesion in picked.lesions] == ["Nodule, right", "Couch"]
    assert picked.passed_over == []
    (small,) = diagnose(chest_labels.with_name("labels.mhd"), mark_names="2").lesions
    assert small.center_lps_mm == pytest.approx(shapes.GetCentroid(2), abs=0.01)
    with refused("invalid_mark", "'Liver'", "'Nodule 2'"):
        diagnose(chest_labels, mark_names=["Liver"])
    with refused("invalid_request", "mark_names"):
        diagnose(chest_labels, mark_names=[" "])


def test_names_without_annotations_are_refused(client, gateway, cli, chest):
    with refused("invalid_request", "annotations"):
        client.diagnose(chest, NODULES, mark_names=["a"])
    fields = {"center_lps_mm": "0,0,0", "diameter_mm": "9", "mark_names": "a"}
    reply = httpx.post(f"{gateway.url}/v1/diagnose", data=fields, files={"files": b"x"})
    assert "picks among annotations" in reply.json()["detail"]
    flags = ["--center-lps-mm", "0,0,0", "--mark", "a"]
    assert "picks among annotations" in cli("diagnose", chest, *flags, status=1)


def test_the_command_prints_volumes_and_reasons_and_picks_by_name(cli, chest, chest_labels):
    printed = cli("diagnose", chest, "--annotations", chest_labels)
    assert printed.count("Mark's volume") == 2 and "Its name is that of a couch" in printed
    printed = cli("diagnose", chest, "--annotations", chest_labels, "--mark", "Nodule 2")
    assert printed.count("Mark's volume") == 1 and "couch" not in printed


def test_a_mask_column_stands_in_for_the_centre(cli, chest_volume, chest_labels, tmp_path):
    rows = "".join(f"{chest_volume},{chest_labels},{label}\n" for label in (1, 2))
    (tmp_path / "a.csv").write_text("Image,Mask,mask_label\n" + rows)
    cli("batch", tmp_path / "a.csv", "-o", tmp_path / "b.csv")
    results = csv.DictReader((tmp_path / "b.csv").read_text().splitlines())
    for row, nodule in zip(results, NODULES, strict=True):
        center = [float(row[f"{axis}_mm"]) for axis in "xyz"]
        assert center == pytest.approx(nodule.center_lps_mm, abs=0.5)


def test_repeated_annotations_all_count_and_a_printed_centre_can_be_pasted():
    parser = argparse.ArgumentParser()
    add_lesion_arguments(parser, with_files=True)
    words = ["--annotations", "a", "--annotations", "b", "c", "--center-lps-mm", "(1, 2, 3)"]
    parsed = parser.parse_args(words)
    assert list(map(str, parsed.annotations)) == ["a", "b", "c"]
    assert list(map(float, parsed.center_lps_mm)) == [1, 2, 3]
