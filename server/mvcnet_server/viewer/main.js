// Joins the page's parts: the open scan, its panes and its lesions.

import { actions } from "./actions.js";
import { call, form } from "./api.js";
import { byId, element, reporting } from "./dom.js";
import { openLibrary } from "./library.js";
import { droppedFiles, fetchSample, showProgress, upload } from "./opening.js";
import { distance, Pane } from "./pane.js";
import { describe } from "./result.js";
import { Scan } from "./scan.js";

let held = null;
let scan = null;
let model = null;
let lesionCount = 0;

const rounded = (value, digits) => Number(value.toFixed(digits));
const onStage = (action) => reporting(byId("scan-error"), action).finally(() => showProgress(""));

export const panes = [...document.querySelectorAll(".pane")].map(
  (container) =>
    new Pane(container, {
      mark: (center, diameter) =>
        diagnose({ center_lps_mm: center.map((value) => rounded(value, 2)), diameter_mm: rounded(diameter, 1) }),
      pick() {
        fillCenter(scan.crosshair);
        byId("diameter").select();
      },
      hover(point, hu) {
        const place = point.map((value) => value.toFixed(1)).join(", ");
        byId("readout").value = `LPS ${place}${hu === undefined ? "" : ` · ${hu} HU`}`;
      },
      error: (error) => onStage(() => Promise.reject(error)),
    }),
);

function showScan(opened) {
  scan = opened;
  lesionCount = 0;
  for (const id of ["panes", "tools"]) byId(id).hidden = !scan;
  byId("welcome").hidden = Boolean(scan);
  byId("lesion-fields").disabled = !scan;
  byId("lesion-error").hidden = true;
  byId("readout").value = "";
  select(null);
}

async function closeScan() {
  // A scan that has expired is gone already.
  if (held) await call("DELETE", `v1/scans/${held.id}`).catch(() => {});
  held = null;
  byId("close-scan").hidden = byId("series").hidden = true;
  byId("scan-name").textContent = "";
  showScan(null);
}

async function openFiles(files) {
  await closeScan();
  held = await upload(files);
  byId("close-scan").hidden = false;
  if (held.series.length === 1) return openSeries(held.series[0]);
  const options = held.series.map((series, index) => new Option(summary(series), index));
  byId("series").replaceChildren(element("option", { disabled: true, selected: true }, "Choose a series"), ...options);
  byId("series").hidden = false;
  byId("series").focus();
  throw new Error(`The files hold ${held.series.length} series. Choose one above.`);
}

const summary = (series) => `${series.description || series.series_uid || "Volume"} · ${series.slices} slices`;

async function openSeries(series) {
  showScan(null);
  showProgress("Reading…");
  byId("scan-name").textContent = held.series.length === 1 ? summary(series) : "";
  showScan(await Scan.open(held.id, series.series_uid));
  await Promise.all(panes.map((pane) => pane.show(scan)));
  panes[0].canvas.focus();
}

function diagnose(given) {
  const target = scan;
  return reporting(byId("lesion-error"), async () => {
    const request = { ...given, id: String(lesionCount + 1) };
    const body = form({ ...target.fields, lesions: [request], include: "evidence,preview" });
    const { content: reply } = await call("POST", "v1/diagnose", { body });
    if (model?.fingerprint !== reply.model.fingerprint) model = (await call("GET", "v1/model")).content;
    if (target !== scan) return;
    const lesion = { ...reply.lesions[0], request, reply };
    lesionCount += 1;
    // Marking the same lesion again corrects it.
    const isOther = (other) => distance(other.center_lps_mm, lesion.center_lps_mm) > Math.min(other.diameter_mm, lesion.diameter_mm) / 2;
    scan.lesions = [...scan.lesions.filter(isOther), lesion];
    select(lesion);
  });
}

function select(lesion) {
  const hadFocus = byId("lesions").contains(document.activeElement);
  const tabs = (scan?.lesions ?? []).map((each) =>
    element(
      "button",
      { ariaCurrent: String(each === lesion), onclick: () => select(each) },
      `${each.id}: ${each.diameter_mm} mm, ${each.label ?? "no answer"}`,
    ),
  );
  const remove = element("button", { onclick: () => removeLesion(lesion) }, "Remove");
  byId("lesions").replaceChildren(...tabs, ...(lesion ? [remove] : []));
  if (hadFocus) tabs[scan?.lesions.indexOf(lesion)]?.focus();
  const hint = element("p", { className: "quiet" }, scan ? "Drag across a lesion, or type its centre." : "");
  byId("result").replaceChildren(...(lesion ? [...describe(lesion, model), ...actions(scan, lesion)] : [hint]));
  if (!scan) return;
  scan.selected = lesion;
  scan.moveTo(lesion?.center_lps_mm ?? scan.crosshair);
  if (!lesion) return;
  fillCenter(lesion.center_lps_mm);
  byId("diameter").value = lesion.diameter_mm;
}

function removeLesion(lesion) {
  scan.lesions = scan.lesions.filter((other) => other !== lesion);
  select(scan.lesions.at(-1) ?? null);
}

function fillCenter(point) {
  byId("center").value = point.map((value) => rounded(value, 2)).join(", ");
  byId("frame").value = "center_lps_mm";
  showFrame();
}

function showFrame() {
  const isPixel = byId("frame").value === "center_pixel";
  byId("instance-field").hidden = byId("frame-number-field").hidden = !isPixel;
  byId("center").placeholder = isPixel ? "column, row" : "x, y, z";
}

function typedLesion() {
  const frame = byId("frame").value;
  const parts = byId("center").value.replace(/[[\]()]/g, "").replaceAll("−", "-").trim().split(/\s*[,;]\s*|\s+/);
  // What is no number goes as it was typed, so that the gateway names the fault.
  const center = parts.map((part) => (part && Number.isFinite(Number(part)) ? Number(part) : part));
  const lesion = { [frame]: center, diameter_mm: byId("diameter").valueAsNumber };
  for (const [name, id] of Object.entries({ instance_number: "instance", frame_number: "frame-number" })) {
    if (frame === "center_pixel" && byId(id).value) lesion[name] = byId(id).valueAsNumber;
  }
  return lesion;
}

function applyWindow() {
  for (const pane of panes) pane.setWindow(...byId("window").value.split(",").map(Number));
}

for (const kind of ["folder", "files"]) {
  byId(`open-${kind}`).onclick = () => byId(kind).click();
  byId(kind).onchange = ({ target }) => {
    const files = [...target.files];
    target.value = "";
    if (files.length) onStage(() => openFiles(files));
  };
}
byId("sample").onclick = () =>
  onStage(async () => {
    await closeScan();
    const { file, lesion } = await fetchSample();
    await openFiles([file]);
    await diagnose(lesion);
  });
byId("series").onchange = ({ target }) => onStage(() => openSeries(held.series[target.value]));
byId("close-scan").onclick = () => onStage(closeScan);
byId("open-library").onclick = openLibrary;
byId("window").onchange = applyWindow;
byId("frame").onchange = showFrame;
byId("lesion-form").onsubmit = (event) => {
  event.preventDefault();
  diagnose(typedLesion());
};
document.ondragover = (event) => {
  event.preventDefault();
  byId("stage").classList.add("dropping");
};
document.ondragleave = () => byId("stage").classList.remove("dropping");
document.ondrop = (event) => {
  event.preventDefault();
  byId("stage").classList.remove("dropping");
  const dropped = droppedFiles(event.dataTransfer);
  onStage(async () => (await dropped).length && openFiles(await dropped));
};
applyWindow();
call("GET", "v1/model").then(({ content }) => (model = content), () => {});
