// One lesion's result, from its size and type down to what can be done with it.

import { refreshSelected } from "../diagnosing.js";
import { button, form, h } from "../dom.js";
import { copy, downloadDicom, downloadJson, save } from "../keeping.js";
import { answer, centerOf, remove } from "../lesions.js";
import { asCurl, asPython } from "../snippets.js";
import { changed, state } from "../state.js";
import { joined, lesionName, millimetres, percent, plain } from "../wording.js";
import { busy, field, problem, quiet } from "./controls.js";
import { evidence } from "./evidence.js";
import { ownTile, similar } from "./similar.js";

export function result(scan, lesion) {
  const { result: found, error } = lesion;
  const title = h(
    "div.title",
    {},
    h("span.quiet", {}, joined(lesionName(lesion), lesion.name, found && placeOf(scan, lesion))),
    !lesion.isMiss && button("Remove", () => remove(scan, lesion)),
  );
  if (!found)
    return [
      title,
      error ? problem(error.message, !lesion.isMiss && (() => answer(scan, lesion))) : busy("Diagnosing…"),
    ];
  return [
    title,
    found.abstained ? abstention(scan, lesion) : verdict(scan, lesion),
    !lesion.isMiss && keep(scan, lesion),
  ];
}

function placeOf(scan, lesion) {
  const center = centerOf(lesion);
  const image = [0, 1, 2]
    .map((axis) => scan.imageName(axis, center))
    .find(Boolean)
    ?.replace("near ", "");
  return joined(image, `LPS ${center.map((value) => value.toFixed(0)).join(", ")}`);
}

const abstention = (scan, lesion) => [
  h("h2", {}, "No answer"),
  lesion.result.summary && h("p", {}, lesion.result.summary),
  h("p.caution", {}, plain(lesion.result.abstained.message)),
  h(
    "div.tiles",
    {},
    ["axial", "coronal", "sagittal"].map((plane) => ownTile(scan, lesion, plane)),
  ),
];

function verdict(scan, lesion) {
  const { summary, suspicion, label, probabilities, measured, diameter_mm: diameter } = lesion.result;
  const shares = Object.entries(probabilities).map(([name, share]) => `${name} ${percent(share)}`);
  return [
    h("h2", {}, summary ?? millimetres(diameter)),
    h(
      "div.verdict",
      {},
      h("strong", {}, suspicion ?? `Model output: ${label}`),
      rating(lesion.result.attributes),
      h("p", {}, joined(...shares, measured && `mean ${measured.mean_hu} HU`)),
      quiet(state.model.description),
    ),
    similar(scan, lesion),
    evidence(lesion),
  ];
}

function rating(attributes) {
  const scale = state.model.attributes.find((attribute) => attribute.is_rating);
  if (!scale || !attributes) return null;
  const [min, max] = scale.scale;
  const meter = h("meter", { max, min, value: attributes[scale.name], ariaLabel: "Predicted rating" });
  return h("div.rating", {}, h("span", {}, String(min)), meter, h("span", {}, String(max)));
}

function keep(scan, lesion) {
  const onchange = () => {
    changed(scan, { patientKey: scan.patientKeyDraft.trim() });
    refreshSelected();
  };
  const isDicom = scan.series.series_uid != null;
  const hasOutlines = scan.lesions.some((each) => each.result?.measured);
  const forAll = { title: "Of all the listed lesions" };
  return h(
    "section",
    { id: "keep" },
    form(
      "form.fields",
      () => save(scan, lesion),
      h("h3", {}, "Keep"),
      field("Label", lesion, "label"),
      field("Patient key", scan, "patientKeyDraft", { onchange, placeholder: "a pseudonym" }),
      h("button", { disabled: Boolean(lesion.isSaving) }, lesion.isSaving ? "Saving…" : "Save to library"),
    ),
    h(
      "div.row",
      {},
      isDicom && button("DICOM report", () => downloadDicom(scan, ["report", "key_image"]), forAll),
      isDicom && hasOutlines && button("DICOM SEG", () => downloadDicom(scan, ["segmentation"]), forAll),
      button("JSON", () => downloadJson(scan, lesion)),
      button("Copy curl", () => copy(asCurl(scan, lesion))),
      button("Copy Python", () => copy(asPython(scan, lesion))),
    ),
  );
}
