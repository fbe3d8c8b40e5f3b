"""A diagnosis for people: a table for the terminal, pictures and DICOM files."""

import base64
from pathlib import Path

from mvcnet.geometry import format_point
from mvcnet.model.wording import shown_probabilities
from mvcnet.printing import aligned
from mvcnet.schema import Diagnosis, LesionResult


def as_text(diagnosis: Diagnosis) -> str:
    """Lay out a diagnosis for the terminal."""
    model = f"{diagnosis.model.name} ({diagnosis.model.fingerprint[:12]})"
    footer = aligned([[f"Model {model}. For research; not a medical device."]])
    return "\n\n".join([*map(_lesion_text, diagnosis.lesions), footer])


def _lesion_text(lesion: LesionResult) -> str:
    place = f"at LPS {format_point(lesion.center_lps_mm)}"
    if lesion.diameter_mm and not lesion.measured:
        place = f"{lesion.diameter_mm:g} mm {place}"
    if lesion.instance_number is not None:
        place += f", instance {lesion.instance_number}"
    rows = [[f"Lesion {lesion.id}", place]]
    if lesion.summary:
        rows.append(["Finding", lesion.summary])
    if lesion.abstained:
        rows.append(["No answer", f"{lesion.abstained.message} [{lesion.abstained.code}]"])
    else:
        rows.append(
            ["Rating", lesion.suspicion] if lesion.suspicion else ["Label", lesion.label or ""]
        )
        rows.append(["Probabilities", shown_probabilities(lesion.probabilities or {})])
    rows.append(["Embeddings", f"{len(lesion.views)} views x {len(lesion.views[0].embedding)}"])
    similar = []
    for other in lesion.similar:
        size, rating = f"{other.diameter_mm:.1f} mm", f"{other.rating:.1f}" if other.rating else "-"
        similar.append([other.id, f"{other.similarity:.2f}", other.label or "-", size, rating])
    header = ["Similar lesion", "Similarity", "Label", "Diameter", "Rating"]
    return aligned(rows) + (f"\n\n{aligned([header, *similar])}" if similar else "")


def write_previews(diagnosis: Diagnosis, path: Path) -> None:
    """Save each lesion's views as a PNG.

    With several lesions, the files are numbered: out-1.png, out-2.png.
    """
    for number, lesion in enumerate(diagnosis.lesions, 1):
        target = path if len(diagnosis.lesions) == 1 else path.with_stem(f"{path.stem}-{number}")
        target.write_bytes(base64.b64decode(lesion.preview or ""))


def write_reports(diagnosis: Diagnosis, folder: Path) -> None:
    """Save the DICOM reports, each named by its kind and UID."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in diagnosis.reports:
        name = Path(f"{file.kind}-{file.sop_instance_uid}.dcm").name
        (folder / name).write_bytes(file.to_bytes())
