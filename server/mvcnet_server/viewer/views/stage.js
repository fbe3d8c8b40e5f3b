// The left of the page: the three panes or the invitation to drop a scan, and the notices over them.

import { button, choice, h } from "../dom.js";
import { dismiss } from "../notices.js";
import { cancelOpening, uploadAgain } from "../opening.js";
import { gesturesOf } from "../panes/gestures.js";
import { WINDOWS } from "../panes/painting.js";
import { panes } from "../panes/pane.js";
import { changed, state } from "../state.js";
import { joined, plain } from "../wording.js";
import { problem, quiet } from "./controls.js";
import { scanBar } from "./header.js";

export function stage() {
  const { upload, scan, opening } = state;
  for (const pane of panes) pane.follow(scan);
  return h(
    state.isDropping ? "section.dropping" : "section",
    { id: "stage", ariaLabel: "Scan" },
    upload && scanBar(state),
    scan ? h("div", { id: "panes", key: `${upload.id} ${scan.workKey}` }, panes.map(paneView)) : welcome(),
    scan && tools(),
    h(
      "div",
      { id: "notices" },
      opening && progress(opening),
      upload?.isGone && scan && gone(scan),
      [...state.notices].map(notice),
    ),
  );
}

const welcome = () =>
  h(
    "div",
    { id: "welcome", key: "welcome" },
    h("h2", {}, "Drop a CT scan here"),
    h("p", {}, "A DICOM folder, a zip, or a NIfTI, MetaImage or NRRD volume, with its marks or masks if it has any."),
    quiet("The gateway holds it for a limited time, and deletes it when you do."),
  );

function paneView(pane) {
  const { scan, shown, failure, plane, axes } = pane;
  const image = shown && scan.imageName(axes.depth, scan.crosshair.with(axes.depth, pane.position));
  const place = shown ? `${"xyz"[axes.depth]} ${pane.position.toFixed(1)} mm` : "Loading…";
  const canvas = { tabIndex: 0, role: "img", ariaLabel: `${plane} slice`, drawn: (node) => pane.drawOn(node) };
  return h(
    `div.pane.${plane}`,
    {},
    h("canvas", { ...canvas, ...gesturesOf(pane) }),
    h(
      "div.caption",
      {},
      h("b", {}, joined(plane, image)),
      place,
      shown?.hasGap && h("span.gap", {}, "Striped: images missing or damaged"),
    ),
    failure && !scan.upload.isGone && problem(failure.message, () => changed(pane, { failure: null })),
  );
}

function tools() {
  const windows = Object.keys(WINDOWS).map((name) => [name, name]);
  const marking = state.model.outliner ? "Click a nodule" : "Drag across a lesion";
  return h(
    "footer",
    {},
    choice("Window", state.window, windows, (window) => changed(state, { window })),
    h("span.quiet", {}, `${marking} to diagnose it · wheel scrolls · Ctrl+wheel zooms · Shift+drag pans`),
    h("output", {}, state.pointer?.pane.shown && readout(state.pointer)),
  );
}

/** What lies under the mouse in the slice on screen, which changes without the mouse moving. */
function readout(pointer) {
  const point = pointer.pane.toPatient(pointer);
  const hu = pointer.pane.huAt(point);
  return joined(`LPS ${point.map((value) => value.toFixed(1)).join(", ")}`, hu !== undefined && `${hu} HU`);
}

const progress = ({ text, share }) =>
  h(
    "div.notice",
    { role: "status" },
    h("span", {}, text),
    share < 1 && h("progress", { value: share, ariaLabel: "Upload" }),
    button("Cancel", cancelOpening),
  );

function gone(scan) {
  const { source } = scan.upload;
  const text = `The gateway no longer holds this scan. Your marks are kept${source ? "" : ", and come back when you open it again"}.`;
  return h(
    "div.notice.error",
    { role: "alert" },
    h("span", {}, text),
    source && button("Upload it again", () => uploadAgain(scan)),
  );
}

const notice = ([topic, { text, isError, action, code }]) =>
  h(
    isError ? "div.notice.error" : "div.notice",
    { key: topic, role: isError ? "alert" : "status" },
    h("span", {}, plain(text)),
    action && button(action.text, action.run),
    button("×", () => dismiss(topic), { ariaLabel: "Dismiss" }),
    code && h("textarea", { value: code, rows: 6, readOnly: true, ariaLabel: "The request" }),
  );
