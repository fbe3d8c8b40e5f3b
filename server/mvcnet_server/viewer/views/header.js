// The bar at the top: what can be opened, and whose scan is on screen.

import { askForKey, hasKey } from "../api.js";
import { button, choice, h } from "../dom.js";
import { pickedFiles } from "../dropping.js";
import { openLibrary } from "../library.js";
import { deleteScan, openFiles, openSample, openSeries } from "../opening.js";
import { state } from "../state.js";
import { joined, patientOf, seriesOf } from "../wording.js";

export function header() {
  return h(
    "header",
    {},
    h("h1", {}, "mvcnet"),
    picker("Open folder", "folder", { webkitdirectory: true }),
    picker("Open files", "files", { multiple: true }),
    button("Synthetic sample", openSample),
    state.upload && button("Delete scan", deleteScan),
    h("span.spacer"),
    h("span.caution", {}, "For research only. Not a medical device."),
    button("Library", () => openLibrary()),
    hasKey() && button("Key", () => askForKey("Use another key, or forget the one that this tab has.")),
    h("a", { href: "docs", target: "_blank" }, "API"),
  );
}

function picker(text, id, properties) {
  const onchange = ({ target }) => {
    const source = pickedFiles(target);
    target.value = "";
    if (source.files.length) openFiles(source);
  };
  return [
    button(text, () => document.getElementById(id).click()),
    h("input", { id, type: "file", hidden: true, onchange, ...properties }),
  ];
}

export function scanBar({ upload, scan, opening }) {
  const options = upload.series.map((series, index) => [String(index), joined(patientOf(series), seriesOf(series))]);
  const shown = String(opening?.seriesIndex ?? upload.series.indexOf(scan?.series));
  const choose = (index) => index >= 0 && openSeries(upload, Number(index));
  return h(
    "div.bar",
    { id: "scan-name" },
    scan && h("strong", {}, patientOf(scan.series)),
    scan && h("span.quiet", {}, seriesOf(scan.series)),
    h("span.spacer"),
    options.length > 1 && choice("Series", shown, scan ? options : [["-1", "Choose a series"], ...options], choose),
  );
}
