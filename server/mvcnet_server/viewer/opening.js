// Gets a scan onto the screen, and off the gateway again.
//
// The scan on screen stays until the next one is known to open, and only the newest attempt counts.

import { call, get } from "./api.js";
import { addMarks, resumeWork } from "./lesions.js";
import { rememberedUndeleted, rememberedUpload, rememberedWork, rememberUpload } from "./memory.js";
import { dismiss, notify, reporting } from "./notices.js";
import { forgetPictures } from "./pictures.js";
import { Scan } from "./scan.js";
import { changed, state } from "./state.js";

// A browser reports an upload's progress late, so one that seems unfinished may already be held.
const PROGRESS_LAG_MS = 1500;

/** Opens `{ files, paths }`, or a promise of them. Marks with no scan go onto the open one. */
export const openFiles = (source) =>
  attempt("The files were not opened.", async (opening) => uploadAndShow(await source, opening));

export const uploadAgain = ({ upload, series }) =>
  attempt("The scan was not uploaded.", (opening) =>
    uploadAndShow(upload.source, opening, { seriesIndex: upload.series.indexOf(series) }),
  );

export const openSample = () =>
  attempt("The sample was not opened.", async (opening) => {
    changed(opening, { text: "Making the synthetic sample…" });
    const { content, header } = await call("GET", "v1/sample.zip", {
      asBytes: true,
      signal: opening.controller.signal,
    });
    const source = { files: [new File([content], "synthetic.zip")], paths: ["synthetic.zip"] };
    const scan = await uploadAndShow(source, opening);
    if (!scan.lesions.length) addMarks(scan, [{ ...JSON.parse(header("X-Lesion")), id: null }]);
  });

export const openSeries = (upload, seriesIndex) =>
  attempt("That series was not opened.", async (opening) => {
    changed(opening, { seriesIndex });
    await placeMarks(await show(upload, seriesIndex, opening), upload);
  });

/** After a reload, goes back to the scan that was open. */
export function reopen() {
  for (const id of rememberedUndeleted()) release(id);
  const last = rememberedUpload();
  if (!last) return;
  return attempt("The last scan was not opened.", async (opening) => {
    try {
      await show(await get(`v1/scans/${last.id}`), last.seriesIndex, opening);
    } catch (error) {
      if (error.code !== "not_found") throw error;
      const hasMarks = rememberedWork(last.workKey).lesions.length > 0;
      throw new Error(`The gateway no longer holds it. Open it again${hasMarks ? ", and its marks come back" : ""}.`);
    }
  });
}

export function cancelOpening() {
  state.opening?.controller.abort();
  changed(state, { opening: null });
}

export function deleteScan() {
  const { upload } = state;
  cancelOpening();
  return reporting("delete", "The scan was not deleted.", async () => {
    await deleteHeld(upload.id);
    if (upload !== state.upload) return;
    rememberUpload(null);
    replaceScan(null, null);
  });
}

function attempt(failure, steps) {
  const opening = { text: "Reading…", controller: new AbortController(), hasOvertaken: Boolean(state.opening) };
  cancelOpening();
  changed(state, { opening });
  return reporting("open", failure, async () => {
    try {
      await steps(opening);
    } catch (error) {
      opening.controller.signal.throwIfAborted();
      throw error;
    } finally {
      if (opening === state.opening) changed(state, { opening: null });
    }
  });
}

async function uploadAndShow(source, opening, { seriesIndex } = {}) {
  const upload = { ...(await send(source.files, opening)), source };
  state.arriving.add(upload.id);
  changed();
  try {
    opening.controller.signal.throwIfAborted();
    // Such marks were meant for the scan that they overtook, and not for the patient on screen.
    if (!upload.series.length && opening.hasOvertaken)
      throw new Error("They hold only marks, and interrupted the files before them. Drop all of them together.");
    if (!upload.series.length && !state.scan)
      throw new Error("They hold marks or masks, but no scan. Open the scan first, or drop both together.");
    const scan = upload.series.length ? await show(upload, seriesIndex ?? 0, opening) : state.scan;
    if (seriesIndex === undefined) await placeMarks(scan, upload);
    return scan;
  } catch (error) {
    // Another of its series may open, so the list of them is shown.
    if (upload.series.length > 1 && !state.scan && opening === state.opening) adopt(upload, null);
    throw error;
  } finally {
    state.arriving.delete(upload.id);
    if (upload !== state.upload) release(upload.id);
  }
}

/** Once all bytes have gone, the reply is awaited even if cancelled: its id is needed to delete them. */
async function send(files, opening) {
  const { signal } = opening.controller;
  signal.throwIfAborted();
  const body = new FormData();
  for (const file of files) body.append("files", file, file.name);
  const sending = new AbortController();
  const abortUnlessSent = () => opening.share === 1 || sending.abort();
  signal.addEventListener("abort", () => setTimeout(abortUnlessSent, PROGRESS_LAG_MS));
  const onProgress = (share) =>
    changed(opening, { share, text: share < 1 ? `Uploading: ${Math.round(100 * share)}%` : "Reading…" });
  return (await call("POST", "v1/scans?with_marks=true", { body, onProgress, signal: sending.signal })).content;
}

async function show(upload, seriesIndex, opening) {
  const scan = await Scan.open(upload, upload.series[seriesIndex]);
  state.model = await get("v1/model");
  opening.controller.signal.throwIfAborted();
  adopt(upload, scan);
  resumeWork(scan, rememberedWork(scan.workKey));
  return scan;
}

function adopt(upload, scan) {
  const last = rememberedUpload();
  state.arriving.delete(upload.id);
  if (last && last.id !== upload.id) release(last.id);
  rememberUpload({
    id: upload.id,
    seriesIndex: Math.max(upload.series.indexOf(scan?.series), 0),
    workKey: scan?.workKey,
  });
  replaceScan(upload, scan);
}

function replaceScan(upload, scan) {
  state.scan?.controller.abort();
  forgetPictures();
  for (const topic of ["delete", "undo"]) dismiss(topic);
  // The frames of pixels and voxels belong to one kind of scan.
  const frame = state.typed.frame.endsWith("_mm") ? state.typed.frame : "center_lps_mm";
  changed(state.typed, { frame, center: "", diameter: "", image: "", error: "" });
  changed(state, { upload, scan, pointer: null });
}

/** An upload's marks are offered once to each series, so that one that was removed stays away. */
async function placeMarks(scan, upload) {
  upload.markedSeries ??= new Set();
  if (!upload.mark_files.length || !upload.source || upload.markedSeries.has(scan.series)) return;
  await reporting("marks", "The marks were not read.", async () => {
    const placed = await scan.get("marks", { marks_id: upload.id }, { signal: scan.controller.signal });
    upload.markedSeries.add(scan.series);
    changed(scan, { passedOver: placed.passed_over });
    if (placed.lesions.length) addMarks(scan, placed.lesions);
  });
}

/** Deletes an upload that is no longer wanted. It is remembered until that has succeeded. */
async function release(id) {
  changed(state, { undeleted: [...new Set([...state.undeleted, id])] });
  try {
    await deleteHeld(id);
    changed(state, { undeleted: state.undeleted.filter((other) => other !== id) });
    if (!state.undeleted.length) dismiss("release");
  } catch (error) {
    const action = { text: "Try again", run: () => state.undeleted.forEach(release) };
    notify("release", { text: `An earlier scan is still on the gateway. ${error.message}`, isError: true, action });
  }
}

async function deleteHeld(id) {
  try {
    await call("DELETE", `v1/scans/${id}`);
  } catch (error) {
    if (error.code !== "not_found") throw error;
  }
}
