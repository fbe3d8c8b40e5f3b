// What survives a reload. It is in the tab's session storage, and has no patient's name or file name.

import { state } from "./state.js";

const read = (name) => JSON.parse(sessionStorage.getItem(name));
const write = (name, value) => sessionStorage.setItem(name, JSON.stringify(value));

// A mark may be named after its file, so its name is not stored, and lasts only as long as the page.
const markNames = new Map();

/** The last upload: `{ id, seriesIndex, workKey }`, or null. */
export const rememberedUpload = () => read("upload");
export const rememberUpload = (upload) => write("upload", upload);
export const rememberedUndeleted = () => read("undeleted") ?? [];

/** The marks that were made on a scan, wherever it was uploaded from. */
export function rememberedWork(workKey) {
  const work = read(`work ${workKey}`) ?? { lesions: [], patientKey: "" };
  for (const lesion of work.lesions) lesion.name = markNames.get(workKey)?.get(lesion.number);
  return work;
}

export function rememberWork() {
  write("undeleted", [...state.undeleted, ...state.arriving]);
  if (!state.scan) return;
  const { workKey, lesions, selected, patientKey, crosshair } = state.scan;
  const kept = lesions
    .filter((lesion) => !lesion.isMiss)
    .map(({ number, request, label, isOwn }) => ({ number, request, label, isOwn }));
  markNames.set(workKey, new Map(lesions.map(({ number, name }) => [number, name])));
  write(`work ${workKey}`, { lesions: kept, selectedNumber: selected?.number, patientKey, crosshair });
}
