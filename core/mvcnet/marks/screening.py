"""Tells the marks that are no lesions by their names, codes and sizes."""

import re
from collections.abc import Sequence

from mvcnet.marks.shapes.parts import Part

_LARGEST_LESION_MM = 150
_MOST_PARTS = 100
# The categories "Anatomical structure" and "Physical object", in SNOMED CT and in the older SRT.
_CATEGORIES = {
    **dict.fromkeys(("91723000", "123037004", "T-D000A", "T-D0005"), "an anatomical structure"),
    **dict.fromkeys(("260787004", "A-00004"), "an object"),
}


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(words.split())})s?\b")


_LESION = _any_of(
    r"\w*nodul\w* lesion tumou?r mass masse i?gtv[pnm]? cancer \w*carcinoma neoplasm metasta\w+ met"
    r" cyst ggo ggn opacity node"
)
_PLANNING = {
    "a margin around a lesion": _any_of("[cpi]tv[pnm]? prv"),
    "an isocentre": _any_of("isocent(er|re) isozentrum"),
    "a couch": _any_of(r"couch\w* tabletop"),
}
_NO_LESION = {
    "the body's outline": _any_of("body external skin"),
    "an aid to planning": _any_of(
        r"table bolus isodose ^dose gy laser origin fiducial\smarker wire"
    ),
    "an organ": _any_of(
        r"heart atrium atrial ventricle myocardium pericardium aorta artery arteries vein vena"
        r" vessel trunk trachea carina bronchus bronchi airway o?esophagus cord spinalcord"
        r" spinal\scanal spine vertebrae? rib sternum clavic(le|ula) scapula humerus femur hip"
        r" sacrum skull bone cartilage muscle autochthon iliopsoas gluteus plexus chest\s?wall"
        r" stomach duodenum bowel colon rectum bladder gallbladder spleen gland"
    ),
}
_SHORT_ISOCENTRE = _any_of("iso")  # in a mask's name, it is short for isotropic
# People also name a lesion after the organ that it lies in, and a file after its data set.
_HOST_ORGAN = _any_of("lung lobe liver kidney pancreas brain breast thyroid prostate")
_QUALIFIER = _any_of("left right l r lt rt upper middle lower both total whole all of the")


def doubt_by_name(name: str, terms: Sequence[str], is_filled: bool) -> str | None:
    """Say what a mark's name shows it to be, if that is no lesion."""
    words = _words(name)
    candidates = _PLANNING if _LESION.search(words) else _PLANNING | _NO_LESION
    for what, pattern in candidates.items():
        if pattern.search(words):
            return f"Its name is that of {what}."
    if not is_filled and _SHORT_ISOCENTRE.search(words):
        return "Its name is that of an isocentre."
    is_only_an_organ = not _QUALIFIER.sub("", _HOST_ORGAN.sub("", words)).strip()
    if is_filled and is_only_an_organ and _HOST_ORGAN.search(words) and not says_lesion(terms):
        return "Its name is that of an organ."
    return None


def doubt_by_category(category: Sequence[str], texts: Sequence[str]) -> str | None:
    """Say what a category's code shows a mark to be, unless its other texts call it a lesion."""
    what = next((_CATEGORIES[code] for code in category if code in _CATEGORIES), None)
    return None if what is None or says_lesion(texts) else f"It is coded as {what}."


def doubt_by_size(parts: Sequence[Part]) -> str | None:
    """Say so if a mark is too large or too scattered for lesions."""
    longest_mm = max(max(part.diameter_mm or 0, part.height_mm) for part in parts)
    if longest_mm > _LARGEST_LESION_MM:
        return f"It is {longest_mm:.0f} mm long, which is an organ's size."
    return f"It falls into {len(parts)} parts." if len(parts) > _MOST_PARTS else None


def says_lesion(texts: Sequence[str]) -> bool:
    """Tell whether any of these names or meanings has a word for a lesion."""
    return any(_LESION.search(_words(text)) for text in texts)


def _words(text: str) -> str:
    """'SpinalCord_PRV05' is 'spinal cord prv 05'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[:200])
    return " ".join(re.findall(r"\d+|[^\W\d_]+", spaced.casefold()))
