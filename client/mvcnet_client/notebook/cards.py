"""A diagnosis as HTML. Every piece of text goes through `escape`, and every picture is inline."""

import base64
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from html import escape

from mvcnet.errors import MvcnetError
from mvcnet.geometry import Point, format_point
from mvcnet.model.wording import shown_probabilities, shown_volume
from mvcnet.schema import Diagnosis, LesionResult, SimilarLesion
from mvcnet_client.gateway import Opener

# More would make the notebook slow to show and large to keep.
_MOST_LESIONS = _MOST_PICTURES = 10
# MathJax would read the text between two dollar signs as a formula.
_CARD = '<div class="tex2jax_ignore mathjax_ignore" style="margin: 8px 0 16px">{}</div>'
_SIDE_BY_SIDE = '<div style="display: flex; flex-wrap: wrap; gap: 16px; align-items: start">'


@dataclass(frozen=True)
class Sketch:
    """A lesion's views as the reply has them, and what it takes to draw its outline there."""

    preview: str | None
    outline: Sequence[Sequence[Point]] | None
    side_mm: float | None
    slice_step_mm: float


def diagnosis_html(diagnosis: Diagnosis) -> str:
    """Lay out the first lesions, the marks that were passed over, and which model answered."""
    cards = [lesion._repr_html_() or "" for lesion in diagnosis.lesions[:_MOST_LESIONS]]
    notes = [f"The mark {m.name!r} is passed over. {m.reason}" for m in diagnosis.passed_over]
    if len(diagnosis.lesions) > _MOST_LESIONS:
        notes.append(f"These are the first of {len(diagnosis.lesions)}; show any of .lesions.")
    model = f"{diagnosis.model.name} ({diagnosis.model.fingerprint[:12]})"
    notes.append(f"Model {model}. For research; not a medical device.")
    return "".join(cards) + _CARD.format("<br>".join(map(escape, notes)))


def lesion_html(lesion: LesionResult, sketch: Sketch, opener: Opener) -> str:
    """Lay out one lesion's views, measurements and neighbours."""
    title = f"<h4>Lesion {escape(lesion.id)}</h4>"
    body = _SIDE_BY_SIDE + _views(lesion, sketch) + _table(_facts(lesion)) + "</div>"
    return _CARD.format(title + body + _neighbours(lesion.similar, opener))


def _views(lesion: LesionResult, sketch: Sketch) -> str:
    if sketch.preview is None:
        return ""
    sheet = base64.b64decode(sketch.preview)
    if not (lesion.measured and sketch.outline and sketch.side_mm):
        return _image(sheet, "The views")
    from mvcnet.reports.outlined_views import SlicedOutline, outlined_sheet

    outline = SlicedOutline(sketch.outline, sketch.slice_step_mm)
    names = [view.name for view in lesion.views]
    drawn = outlined_sheet(sheet, names, lesion.measured.center_lps_mm, sketch.side_mm, outline)
    return _image(drawn, "The views, with the outline")


def _facts(lesion: LesionResult) -> list[tuple[str, str]]:
    facts = {
        "Point, LPS": f"{format_point(lesion.center_lps_mm)} mm",
        "Finding": lesion.summary,
        "No answer": lesion.abstained and f"{lesion.abstained.message} [{lesion.abstained.code}]",
        "Label": None if lesion.suspicion else lesion.label,  # a rating says it with more care
        "Rating": lesion.suspicion,
        "Probabilities": shown_probabilities(lesion.probabilities or {}),
    }
    if lesion.measured:
        facts["Longest diameter"] = f"{lesion.measured.diameter_mm:.1f} mm"
        facts["Short axis"] = f"{lesion.measured.short_axis_mm:.1f} mm"
        facts["Volume"] = shown_volume(lesion.measured.volume_mm3)
        facts["Mean density"] = f"{lesion.measured.mean_hu:.0f} HU"
    if lesion.mark_volume_mm3:
        facts["Mark's volume"] = shown_volume(lesion.mark_volume_mm3)
    attributes = (lesion.attributes or {}).items()
    facts["Attributes"] = ", ".join(f"{name} {value:.1f}" for name, value in attributes)
    return [(name, text) for name, text in facts.items() if text]


def _table(facts: Iterable[tuple[str, str]]) -> str:
    style = 'style="text-align: left; vertical-align: top; padding: 2px 8px; max-width: 24em"'
    rows = [
        f"<tr><th {style}>{escape(name)}</th><td {style}>{escape(text)}</td></tr>"
        for name, text in facts
    ]
    return f'<div style="flex: 1 1 20em"><table>{"".join(rows)}</table></div>'


def _neighbours(similar: Sequence[SimilarLesion], opener: Opener) -> str:
    if not similar:
        return ""
    pictures, figures = _pictures(similar[:_MOST_PICTURES], opener), []
    for other in similar:
        lines = [
            other.lesion_id or other.id,
            f"similarity {other.similarity:.2f}",
            other.label or "no label",
            f"{other.diameter_mm:.1f} mm" + (f", rated {other.rating:.1f}" if other.rating else ""),
        ]
        picture = _image(pictures[other.id], "Its axial view") if other.id in pictures else ""
        caption = "<br>".join(map(escape, lines))
        style = "width: 160px; overflow-wrap: anywhere"
        figures.append(f'<div style="{style}">{picture}<div>{caption}</div></div>')
    return f"<h5>Similar lesions</h5>{_SIDE_BY_SIDE}{''.join(figures)}</div>"


def _pictures(similar: Sequence[SimilarLesion], opener: Opener) -> dict[str, bytes]:
    """A result is often shown after its client was closed, so the gateway is opened anew."""
    from mvcnet.reports.outlined_views import first_view

    pictures = {}
    with suppress(MvcnetError), opener() as gateway:  # the words are worth showing without them
        for other in similar:
            if other.picture:
                pictures[other.id] = first_view(gateway.picture(other.picture))
    return pictures


def _image(png: bytes, description: str) -> str:
    source = "data:image/png;base64," + base64.b64encode(png).decode()
    return f'<img src="{source}" alt="{description}">'
