"""The fields of the multipart routes: their meaning, and their description in OpenAPI."""

import json
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.scan import Limits
from mvcnet.schema import CENTER_FIELDS, Input, Lesion
from mvcnet_server.api.multipart_body import FILE_FIELDS, Fields, Upload
from mvcnet_server.uploads.submission import ScanChoice, Submission

_LIST_FIELDS = (*CENTER_FIELDS, "include")
_JSON_FIELDS = ("lesions", "metadata")
_FILE_DESCRIPTIONS = {
    "files": "DICOM files, archives of them, or one NIfTI, MetaImage or NRRD volume. Fastest last",
    "regions": "Instead of files: one Region a lesion, as the SDK sends them",
    "annotations": "Instead of a centre: SEG, RTSTRUCT, SR, masks, Slicer markups or a table",
}


def parse_form[Extras: Input](
    upload: Upload, extras: type[Extras], limits: Limits
) -> Submission[Extras]:
    """Check an upload's fields, and sort them into the scan, its lesions and `extras`."""
    known = {*ScanChoice.model_fields, *Lesion.model_fields, "lesions", *extras.model_fields}
    unknown = upload.fields.keys() - known
    if unknown:
        raise refusal(
            Code.INVALID_REQUEST,
            f"There is no field {min(unknown)[:50]!r}. The fields are "
            f"{', '.join(sorted({*known, *FILE_FIELDS}))}.",
        )
    lesions = parse_lesions(upload.fields, limits)
    choice = ScanChoice(**_values(upload.fields, ScanChoice.model_fields))
    files, regions, annotations = (upload.files[name] for name in FILE_FIELDS)
    if sum(map(bool, (files, regions, choice.scan_id))) != 1:
        raise refusal(
            Code.INVALID_REQUEST, "Give the scan as exactly one of files, regions and scan_id."
        )
    if regions and (lesions or annotations or choice.diameter_mm or choice.series_uid):
        raise refusal(Code.INVALID_REQUEST, "A region holds its own lesion. Send no other with it.")
    if not regions and bool(lesions) == bool(annotations):
        raise refusal(
            Code.INVALID_LESION,
            f"Give a point as one of {', '.join(CENTER_FIELDS)}; or lesions; or annotations.",
        )
    choice.check_marks_given(bool(annotations))
    limits.check_lesions(len(regions))
    own_fields = extras(**_values(upload.fields, extras.model_fields))
    return Submission(choice, lesions, files, regions, annotations, own_fields)


def parse_lesions(fields: Fields, limits: Limits) -> list[Lesion]:
    """Read the lesions from the fields of one centre, or from the JSON in `lesions`."""
    single = _values(fields, Lesion.model_fields)
    if "lesions" not in fields:
        return [Lesion(**single)] if single.keys() - {"diameter_mm"} else []
    listed = _values(fields, ["lesions"])["lesions"]
    if single or not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
        raise refusal(
            Code.INVALID_LESION,
            "lesions is a JSON list of objects, and replaces the centre and diameter fields.",
        )
    limits.check_lesions(len(listed))
    lesions = []
    for number, item in enumerate(listed, 1):
        try:
            lesions.append(Lesion(**item))
        except MvcnetError as error:
            raise refusal(error.code, f"Lesion {number}: {error.detail}") from error
    return lesions


def _values(fields: Fields, names: Collection[str]) -> dict[str, Any]:
    return {name: _value(name, fields[name]) for name in names if name in fields}


def _value(name: str, texts: list[str]) -> Any:
    if name == "mark_names":  # a name may hold a comma
        return texts
    if len(texts) > 1 and name != "include":
        raise refusal(Code.INVALID_REQUEST, f"{name} is given {len(texts)} times. Give it once.")
    if name in _LIST_FIELDS:
        return [part.strip(' "') for text in texts for part in text.strip("[]()").split(",")]
    try:
        return json.loads(texts[0]) if name in _JSON_FIELDS else texts[0]
    except (ValueError, RecursionError) as error:
        raise refusal(Code.INVALID_REQUEST, f"{name} is not JSON: {error}.") from error


def describe_form(
    *models: type[BaseModel], file_fields: Collection[str] = FILE_FIELDS
) -> dict[str, Any]:
    """Describe a form for OpenAPI. Empty examples keep /docs from filling in placeholders."""
    properties: dict[str, Any] = {}
    for model in models:
        for name, field in model.model_fields.items():
            form = {"include": ", comma-separated"} | dict.fromkeys(CENTER_FIELDS, ", as 1.5,-2,3")
            text = (field.description or name.replace("_", " ")) + form.get(name, "")
            properties[name] = {"type": "string", "description": text, "example": ""}
    if Lesion in models:
        text = "Instead of one centre and diameter: a JSON list of objects with those fields"
        properties["lesions"] = {"type": "string", "description": text, "example": ""}
    binary = {"type": "string", "format": "binary"}
    for name in file_fields:
        properties[name] = {
            "type": "array",
            "items": binary,
            "description": _FILE_DESCRIPTIONS[name],
            "default": [],
        }
    schema = {"type": "object", "properties": properties}
    return {
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}
    }
