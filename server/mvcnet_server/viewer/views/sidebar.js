// The right of the page: the list of lesions, the form for a typed one, and the chosen one's result.

import { choice, form, h } from "../dom.js";
import { diameterOf, select } from "../lesions.js";
import { changed, state } from "../state.js";
import { FRAME_NAMES, framesOf, markTyped } from "../typed.js";
import { joined, millimetres, plain } from "../wording.js";
import { field, problem, quiet } from "./controls.js";
import { result } from "./result.js";

export function sidebar() {
  const { scan, model } = state;
  if (!scan) return h("aside", { ariaLabel: "Lesions" }, quiet("Open a scan, or try the synthetic sample."));
  const hint = model.outliner
    ? "Click a nodule to outline and diagnose it."
    : "Drag across a lesion's longest diameter.";
  const lesions = scan.lesions.filter((lesion) => !lesion.isMiss);
  return h(
    "aside",
    { ariaLabel: "Lesions" },
    typedForm(scan, state.typed),
    scan.passedOver.length > 0 && passedOver(scan.passedOver),
    h(
      "nav",
      { id: "lesions", ariaLabel: "Marked lesions" },
      lesions.map((lesion) => tab(scan, lesion)),
    ),
    h("div", { id: "result" }, scan.selected ? result(scan, scan.selected) : quiet(hint)),
  );
}

function tab(scan, lesion) {
  const { result: found, error, number } = lesion;
  const waiting = error ? "failed" : "waiting…";
  const words = found
    ? joined(millimetres(diameterOf(lesion)), found.suspicion?.split(",")[0] ?? found.label ?? "no answer")
    : waiting;
  const properties = {
    key: number,
    ariaCurrent: String(lesion === scan.selected),
    onclick: () => select(scan, lesion),
  };
  return h("button", properties, h("b", {}, String(number)), " ", words);
}

function typedForm(scan, typed) {
  const frames = framesOf(scan).map((frame) => [frame, FRAME_NAMES[frame]]);
  const isPixel = typed.frame === "center_pixel";
  return h(
    "details",
    { id: "typed", open: typed.isOpen, ontoggle: ({ target }) => changed(typed, { isOpen: target.open }) },
    h("summary", {}, "Type a position"),
    form(
      "form.fields",
      () => markTyped(scan),
      h(
        "label",
        {},
        "Frame",
        choice("Frame", typed.frame, frames, (frame) => changed(typed, { frame })),
      ),
      field("Point", typed, "center", { placeholder: isPixel ? "column, row" : "x, y, z", className: "wide" }),
      isPixel && field("Image", typed, "image"),
      field("Diameter, mm", typed, "diameter", { id: "diameter", placeholder: state.model.outliner ? "optional" : "" }),
      h("button.primary", {}, "Diagnose"),
    ),
    typed.error && problem(typed.error),
  );
}

const passedOver = (marks) =>
  h(
    "details",
    { id: "passed-over", open: true },
    h("summary.caution", {}, `Passed over: ${marks.length === 1 ? "one mark" : `${marks.length} marks`}`),
    h(
      "ul",
      {},
      marks.map(({ name, reason }) => h("li", {}, h("b", {}, name), `: ${plain(reason)}`)),
    ),
  );
