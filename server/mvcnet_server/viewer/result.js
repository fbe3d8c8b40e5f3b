// One lesion's result: the probabilities, the evidence and the similar lesions.

import { picture } from "./api.js";
import { element } from "./dom.js";

const asPng = (base64) => `data:image/png;base64,${base64}`;
const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;
const quiet = (text) => element("p", { className: "quiet" }, text);
const heading = (text) => element("h3", {}, text);

export function describe(lesion, model) {
  const place = lesion.center_lps_mm.map((value) => value.toFixed(1)).join(", ");
  const instance = lesion.instance_number == null ? "" : `, instance ${lesion.instance_number}`;
  const facts = quiet(`${lesion.diameter_mm} mm at LPS ${place}${instance}`);
  if (lesion.abstained) {
    return [
      element("h2", {}, "No answer"),
      facts,
      element("p", { className: "notice" }, lesion.abstained.message),
      element("img", { className: "sheet", src: asPng(lesion.preview), alt: "The views at this point" }),
    ];
  }
  return [
    element("h2", {}, `Model output: ${lesion.label}`),
    facts,
    ...Object.entries(lesion.probabilities).map(share),
    quiet(model.description),
    ...evidence(lesion),
    ...similar(lesion.similar),
  ];
}

function share([name, value]) {
  const percent = value > 0.99 ? ">99" : value < 0.01 ? "<1" : Math.round(100 * value);
  const bar = element("progress", { value, ariaLabel: name });
  return element("div", { className: "share" }, element("span", {}, name), bar, element("span", {}, `${percent}%`));
}

/** How far these scores favour the label over the mean of the other classes. */
function push(scores, label) {
  const others = Object.entries(scores).filter(([name]) => name !== label);
  return scores[label] - others.reduce((sum, [, score]) => sum + score, 0) / others.length;
}

function evidence({ evidence: { views, base_scores: base }, label }) {
  const strongest = Math.max(1e-3, ...views.flatMap((view) => view.heat_map.flat().map(Math.abs)));
  const tiles = views.map((view) => {
    const amount = push(view.scores, label);
    const score = element("span", { className: amount < 0 ? "against" : "for" }, signed(amount));
    return element(
      "figure",
      {},
      element("img", { src: asPng(view.picture), alt: `${view.name} view` }),
      heatMap(view.heat_map, strongest),
      element("figcaption", {}, element("span", {}, view.name), score),
    );
  });
  const grid = element("div", { className: "views" }, ...tiles);
  const toggle = element("input", { type: "checkbox", checked: true, onchange: () => grid.classList.toggle("plain") });
  return [
    heading(`Each view's push towards ${label}`),
    grid,
    element("label", { className: "quiet" }, toggle, " Heat map: orange supports it, blue opposes it"),
    quiet(`In logits. The diameter and the bias add ${signed(push(base, label))}.`),
  ];
}

function heatMap(rows, strongest) {
  const canvas = element("canvas", { width: rows[0].length, height: rows.length });
  const colours = rows.flat().flatMap((value) => [
    ...(value > 0 ? [255, 120, 20] : [40, 150, 255]),
    (150 * Math.abs(value)) / strongest,
  ]);
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(colours), canvas.width), 0, 0);
  return canvas;
}

function similar(lesions) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const rows = lesions.map((lesion) =>
    row("td", [
      lesion.picture ? picture(lesion.picture, { className: "thumbnail", alt: "A lesion of this site" }) : lesion.id,
      lesion.label ?? "none",
      `${lesion.diameter_mm.toFixed(1)} mm`,
      lesion.rating?.toFixed(1) ?? "–",
      lesion.similarity.toFixed(3),
    ]),
  );
  const hasReference = lesions.some((lesion) => lesion.source === "reference");
  return [
    heading("Similar lesions"),
    element("table", {}, row("th", ["Lesion", "Label", "Size", "Readers' rating", "Similarity"]), ...rows),
    quiet(hasReference ? "Reference lesions have no pixels. For pictures, add their scans with `mvcnet library import`." : ""),
  ];
}
