// The similar lesions, as pictures beside the lesion's own.

import { diagnose, refreshSelected, searchOf } from "../diagnosing.js";
import { button, choice, h } from "../dom.js";
import { centerOf, diameterOf } from "../lesions.js";
import { openLibrary } from "../library.js";
import { changed, state } from "../state.js";
import { joined, millimetres } from "../wording.js";
import { busy, problem, quiet, tile } from "./controls.js";

const SOURCES = [
  ["", "All"],
  ["reference", "Reference"],
  ["site", "Own library"],
];
const PLANES = [
  ["axial", "Axial"],
  ["coronal", "Coronal"],
  ["sagittal", "Sagittal"],
];
const MORE = 6;
const MOST = 100;

export function ownTile(scan, lesion, plane) {
  const [x_mm, y_mm, z_mm] = centerOf(lesion);
  return tile(
    scan.address("views.png", { x_mm, y_mm, z_mm, diameter_mm: diameterOf(lesion) }),
    plane,
    `This lesion, ${plane}`,
  );
}

export function similar(scan, lesion) {
  const isCurrent = lesion.search === searchOf(scan);
  const neighbours = isCurrent ? lesion.result.similar : [];
  const chooseSource = (similarSource) => {
    changed(state, { similarSource });
    refreshSelected();
  };
  const showMore = () => {
    lesion.similarCount = Math.min(neighbours.length + MORE, MOST);
    diagnose(scan, lesion);
  };
  const own = h(
    "figure.own",
    {},
    ownTile(scan, lesion, state.similarPlane),
    h("figcaption", {}, h("b", {}, "This lesion"), millimetres(diameterOf(lesion))),
  );
  const mayHaveMore = neighbours.length >= lesion.similarCount && neighbours.length < MOST;
  return h(
    "section",
    { id: "similar" },
    h(
      "div.title",
      {},
      h("h3", {}, "Similar lesions"),
      choice("Plane", state.similarPlane, PLANES, (similarPlane) => changed(state, { similarPlane })),
      choice("Similar lesions from", state.similarSource, SOURCES, chooseSource),
    ),
    h("div.tiles", {}, own, neighbours.map(neighbour)),
    lesion.running && busy("Searching…"),
    lesion.error && problem(lesion.error.message, () => diagnose(scan, lesion)),
    isCurrent && !neighbours.length && quiet("None. Lesions of this scan and of this patient key are left out."),
    mayHaveMore && button("More similar lesions", showMore, { className: "link" }),
  );
}

function neighbour({ id, lesion_id: ownId, source, picture, label, rating, similarity, diameter_mm: diameter }) {
  const name = ownId ?? id;
  const verdict = rating == null ? (label ?? "no label") : `rated ${rating.toFixed(1)}`;
  return h(
    "figure",
    { key: `${source} ${id}`, title: joined(name, label, `similarity ${similarity.toFixed(2)}`) },
    tile(picture, state.similarPlane, name),
    h(
      "figcaption",
      {},
      h("span", {}, h("b", {}, verdict), ` · ${millimetres(diameter)}`),
      source === "site"
        ? button(name, () => openLibrary({ search: id }), { className: "link" })
        : h("span.quiet", {}, name),
    ),
  );
}
