"""A diagnosis for people: a table for the terminal, pictures and DICOM files."""

import base64
from pathlib import Path

from mvcnet.geometry import format_point
from mvcnet.model.wording import shown_probabilities, shown_volume
from mvcnet.printing import aligned, counted
from mvcnet.schema import Diagnosis, LesionResult


def as_text(diagnosis: Diagnosis) -> str:
    """Lay out a diagnosis for the terminal."""
    model = f"{diagnosis.model.name} ({diagnosis.model.fingerprint[:12]})"
    footer = aligned([[f"Model {model}. For research; not a medical device."]])
    blocks = [_lesion_text(lesion) for lesion in diagnosis.lesions]
    if diagnosis.passed_over:
        reasons = [[mark.name or "-", mark.reason] for mark in diagnosis.passed_over]
        blocks.append(aligned([["Mark passed over", "Reason"], *reasons]))
    return "\n\n".join([*blocks, footer])


def _lesion_text(lesion: LesionResult) -> str:
    place = f"at LPS {format_point(lesion.center_lps_mm)}"
    if lesion.diameter_mm and not lesion.measured:
        place = f"{lesion.diameter_mm:g} mm {place}"
    if lesion.instance_number is not None:
        place += f", instance {lesion.instance_number}"
    rows = [[f"Lesion {lesion.id}", place]]
    if lesion.mark_volume_mm3:
        rows.append(["Mark's volume", shown_volume(lesion.mark_volume_mm3)])
    if lesion.summary:
        rows.append(["Finding", lesion.summary])
    if lesion.abstained:
        rows.append(["No answer", f"{lesion.abstained.message} [{lesion.abstained.code}]"])
    else:
        rows.append(
            ["Rating", lesion.suspicion] if lesion.suspicion else ["Label", lesion.label or ""]
        )
        rows.append(["Probabilities", shown_probabilities(lesion.probabilities or {})])
    views = lesion.views
    rows.append(["Embeddings", f"{counted(len(views), 'view')} x {len(views[0].embedding)}"])
    similar = []
    for other in lesion.similar:
        size, rating = f"{other.diameter_mm:.1f} mm", f"{other.rating:.1f}" if other.rating else "-"
        name, library_id = (other.lesion_id, other.id) if other.lesion_id else (other.id, "")
        similarity = f"{other.similarity:.2f}"
        similar.append([name, similarity, other.label or "-", size, rating, library_id])
    header = ["Similar lesion", "Similarity", "Label", "Diameter", "Rating"]
    if any(other.lesion_id for other in lesion.similar):
        header.append("Library id")
    return aligned(rows) + (f"\n\n{aligned([header, *similar])}" if similar else "")


def preview_files(diagnosis: Diagnosis, path: Path) -> dict[Path, bytes]:
    """Give each lesion's views as a PNG, under the path to save it at.

    With several lesions, the files are numbered: out-1.png, out-2.png.
    """
    pictures = [base64.b64decode(lesion.preview or "") for lesion in diagnosis.lesions]
    if len(pictures) == 1:
        return {path: pictures[0]}
    return {path.parent / f"{path.stem}-{n}{path.suffix}": png for n, png in enumerate(pictures, 1)}


def report_files(diagnosis: Diagnosis, folder: Path) -> dict[Path, bytes]:
    """Give the DICOM reports, each under a path that holds its kind and UID."""
    return {
        folder / Path(f"{file.kind}-{file.sop_instance_uid}.dcm").name: file.to_bytes()
        for file in diagnosis.reports
    }
