// How the page names scans and lesions, and words the gateway's messages.

import { FRAME_NAMES } from "./typed.js";

export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const millimetres = (value) => (value == null ? "" : `${Number(value.toFixed(value < 9.95 ? 1 : 0))} mm`);
export const lesionName = (lesion) => (lesion.isMiss ? "This point" : `Lesion ${lesion.number}`);

const dateOf = (series) => series.study_date?.replace(/^(\d{4})(\d\d)(\d\d)$/, "$1-$2-$3");

export function patientOf(series) {
  const name = series.patient_name?.split("=")[0].split("^").filter(Boolean).join(", ");
  return joined(name, series.patient_id !== name && series.patient_id, series.file_name) || "Unnamed patient";
}

export function seriesOf(series) {
  const number = series.series_number && `series ${series.series_number}`;
  return joined(dateOf(series), number, series.description, `${series.slices} images`);
}

/** The start of a download's name. */
export function fileStemOf(series) {
  const volume = series.file_name?.replace(/(\.nii)?\.[^.]*$/, "");
  const parts = [volume, series.patient_id, dateOf(series), series.series_number && `series-${series.series_number}`];
  return (
    parts
      .filter(Boolean)
      .join("_")
      .replace(/[^\p{L}\p{N}_-]+/gu, "-") || "scan"
  );
}

/** The gateway writes for programmers too, who know its fields by name. */
export function plain(message) {
  const named = message.replace(/center_(lps_mm|ras_mm|pixel|voxel)/g, (field) => `“${FRAME_NAMES[field]}”`);
  return named.replaceAll("`", "");
}

/** No model of a few hundred lesions is certain, so a share never reads 0 or 100. */
export const percent = (share) => `${share > 0.99 ? ">99" : share < 0.01 ? "<1" : Math.round(100 * share)}%`;
