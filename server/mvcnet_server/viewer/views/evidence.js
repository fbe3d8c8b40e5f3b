// What each view adds to the model's decision. It is folded until it is asked for.

import { refreshSelected } from "../diagnosing.js";
import { h } from "../dom.js";
import { changed, state } from "../state.js";
import { busy, problem, quiet } from "./controls.js";

const VIEW_NAMES = {
  axial: "Axial",
  coronal: "Coronal",
  sagittal: "Sagittal",
  xy_plus: "Upright oblique 1",
  xy_minus: "Upright oblique 2",
  xz_plus: "Tilted, left up",
  xz_minus: "Tilted, right up",
  yz_plus: "Tilted, back up",
  yz_minus: "Tilted, front up",
};
// In logits: these change the odds by about a tenth, a half and threefold.
const STRENGTHS = [
  [0.1, null],
  [0.4, "slightly"],
  [1.1, "clearly"],
  [Infinity, "strongly"],
];

export function evidence(lesion) {
  const ontoggle = ({ target }) => {
    changed(state, { isEvidenceOpen: target.open });
    refreshSelected();
  };
  const found = lesion.evidence;
  const waiting = found?.error ? problem(found.error.message, refreshSelected) : busy("Weighing the views…");
  return h(
    "details",
    { id: "evidence", open: state.isEvidenceOpen, ontoggle },
    h("summary", {}, "Why: what each view says"),
    state.isEvidenceOpen && (found?.views ? views(found, lesion.result.label) : waiting),
  );
}

function views({ views: all, base_scores: base }, label) {
  const strongest = Math.max(1e-3, ...all.flatMap((view) => view.heat_map.flat().map(Math.abs)));
  const figure = ({ name, picture, scores, heat_map: heat }) =>
    h(
      "figure",
      {},
      h("img", { src: `data:image/png;base64,${picture}`, alt: "" }),
      state.showsHeat && h("canvas", { drawn: (canvas) => paintHeat(canvas, heat, strongest) }),
      h("figcaption", {}, VIEW_NAMES[name], stance(scores, label)),
    );
  const onchange = ({ target }) => changed(state, { showsHeat: target.checked });
  return [
    quiet(
      `Each view speaks for or against “${label}”. Before any view counts, the size alone is `,
      stance(base, label),
      ".",
    ),
    h("div.tiles", {}, all.map(figure)),
    h(
      "label.quiet",
      {},
      h("input", { type: "checkbox", checked: state.showsHeat, onchange }),
      " Show where: orange is for, blue is against",
    ),
  ];
}

/** How far these scores favour the label over the mean of the other classes, in words. */
function stance(scores, label) {
  const others = Object.entries(scores).filter(([name]) => name !== label);
  const push = scores[label] - others.reduce((sum, [, score]) => sum + score, 0) / others.length;
  const [, strength] = STRENGTHS.find(([most]) => Math.abs(push) < most);
  const side = push < 0 ? "against" : "for";
  return strength ? h(`span.${side}`, {}, `${strength} ${side}`) : h("span.quiet", {}, "neutral");
}

function paintHeat(canvas, rows, strongest) {
  Object.assign(canvas, { width: rows[0].length, height: rows.length });
  const colours = rows
    .flat()
    .flatMap((value) => [...(value > 0 ? [255, 120, 20] : [40, 150, 255]), (150 * Math.abs(value)) / strongest]);
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(colours), canvas.width), 0, 0);
}
