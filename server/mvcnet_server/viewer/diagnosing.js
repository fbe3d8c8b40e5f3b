// Asks the gateway about one lesion. Of several requests for a lesion, only the newest counts.

import { get } from "./api.js";
import { changed, state } from "./state.js";

/** What shapes a lesion's list of similar lesions, apart from its length. */
export const searchOf = (scan) => JSON.stringify([state.similarSource, scan.patientKey, state.libraryChanges]);

/** The fields of a lesion's diagnosis, apart from the scan and the lesion. */
export const optionsOf = (scan, lesion) => ({
  similar: lesion.similarCount,
  similar_source: state.similarSource || undefined,
  patient_key: scan.patientKey || undefined,
});

/** Fills in the lesion's `reply` and `result`, or its `error`. Resolves to whether it still counts. */
export async function diagnose(scan, lesion) {
  const running = { search: searchOf(scan) };
  changed(lesion, { running, error: null });
  let outcome;
  try {
    const fields = { lesions: [named(lesion)], include: "outline", ...optionsOf(scan, lesion) };
    const reply = await scan.post("v1/diagnose", fields, { signal: scan.controller.signal });
    if (state.model.fingerprint !== reply.model.fingerprint) state.model = await get("v1/model");
    outcome = { reply, result: reply.lesions[0], search: running.search };
  } catch (error) {
    outcome = { error };
  }
  if (lesion.running !== running) return false;
  changed(lesion, { ...outcome, running: null });
  return true;
}

export const named = (lesion) => ({ ...lesion.request, id: String(lesion.number) });

/** Brings the lesion on show up to date with the library, the filters and what is unfolded. */
export function refreshSelected() {
  const { scan } = state;
  const lesion = scan?.selected;
  if (!lesion?.result || lesion.result.abstained) return;
  if ((lesion.running ?? lesion).search !== searchOf(scan)) diagnose(scan, lesion);
  if (state.isEvidenceOpen && (!lesion.evidence || lesion.evidence.error)) loadEvidence(scan, lesion);
}

/** Evidence costs a hundred runs of the model, so it waits until it is unfolded. */
async function loadEvidence(scan, lesion) {
  const evidence = {};
  changed(lesion, { evidence });
  try {
    const fields = { lesions: [lesion.request], include: "evidence", similar: 0 };
    const reply = await scan.post("v1/diagnose", fields, { signal: scan.controller.signal });
    changed(evidence, reply.lesions[0].evidence);
  } catch (error) {
    changed(evidence, { error });
  }
}
