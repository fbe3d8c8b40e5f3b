// Gets a scan into the gateway: from a picker, a drop or the sample.

import { call } from "./api.js";
import { byId } from "./dom.js";

export async function upload(files) {
  const body = new FormData();
  for (const file of files) body.append("files", file, file.name);
  const onProgress = (share) => showProgress(share < 1 ? `Uploading: ${Math.round(100 * share)}%` : "Reading…", share);
  return (await call("POST", "v1/scans", { body, onProgress })).content;
}

export async function fetchSample() {
  showProgress("Making the synthetic sample…", 0);
  const { content, header } = await call("GET", "v1/sample.zip", { type: "bytes" });
  return { file: new File([content], "synthetic.zip"), lesion: JSON.parse(header("X-Lesion")) };
}

export function showProgress(text, share = 1) {
  Object.assign(byId("progress"), { hidden: !text, value: share });
  byId("progress-text").textContent = text;
}

/** The entries must be taken before the drop event returns; reading them can wait. */
export async function droppedFiles(transfer) {
  const items = [...transfer.items].map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
  return (await Promise.all(items.filter(Boolean).map(filesBelow))).flat();
}

async function filesBelow(entry) {
  if (entry instanceof File) return [entry];
  if (entry.isFile) return [await new Promise((...ends) => entry.file(...ends))];
  const reader = entry.createReader();
  const files = [];
  // A reader gives a folder's entries a hundred at a time.
  for (let batch; (batch = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
    files.push(...(await Promise.all(batch.map(filesBelow))).flat());
  }
  return files;
}
