// A scan's list of lesions: marking, correcting, choosing, removing and undoing.

import { diagnose, refreshSelected } from "./diagnosing.js";
import { dismiss, dismissNews, notify } from "./notices.js";
import { changed } from "./state.js";
import { distance } from "./vectors.js";

const FIRST_SIMILAR = 5;
// Two outlines of one lesion share their centre closely. Two hands' marks of it do not.
const SAME_OUTLINED = { leastMm: 2, shareOfDiameter: 0.3 };
const SAME_BY_HAND = { leastMm: 4, shareOfDiameter: 0.5 };
let marksMade = 0;

export const centerOf = ({ result, request }) =>
  result?.measured?.center_lps_mm ?? result?.center_lps_mm ?? request.center_lps_mm;
export const diameterOf = ({ result, request }) => result?.measured?.diameter_mm ?? request.diameter_mm;
const isAnswered = (lesion) => Boolean(lesion.result && !lesion.result.abstained);

/** Lists and diagnoses the user's mark. `isTyped` marks may lie anywhere, and are brought into view. */
export async function mark(scan, request, { isTyped = false } = {}) {
  dismissNews();
  scan.lesions = scan.lesions.filter((lesion) => !lesion.isMiss);
  const lesion = listed(scan, { request, isByHand: true, isOwn: true });
  changed(scan, { selected: lesion, awaited: isTyped ? lesion : null });
  await answer(scan, lesion);
}

/** Lists the lesions that mark files gave. */
export function addMarks(scan, marks) {
  scan.lesions = scan.lesions.filter((lesion) => !lesion.isMiss);
  const added = marks.map(({ id, ...request }) => listed(scan, { request, name: id, isNewFromFile: true }));
  changed(scan, { selected: added[0], awaited: added[0] });
  return answerInTurn(scan, added);
}

/** Takes up the work that was remembered of a scan. */
export function resumeWork(scan, { lesions, selectedNumber, patientKey, crosshair }) {
  const resumed = lesions.map((fields) => listed(scan, fields));
  const selected = resumed.find((lesion) => lesion.number === selectedNumber) ?? resumed[0] ?? null;
  changed(scan, { selected, patientKey, patientKeyDraft: patientKey, crosshair: crosshair ?? scan.crosshair });
  return answerInTurn(scan, new Set(selected ? [selected, ...resumed] : []));
}

export function select(scan, lesion) {
  dismissNews();
  scan.lesions = scan.lesions.filter((other) => other === lesion || !other.isMiss);
  changed(scan, { selected: lesion });
  if (lesion && centerOf(lesion)) scan.moveTo(centerOf(lesion));
  refreshSelected();
}

export function remove(scan, lesion) {
  scan.lesions = scan.lesions.filter((other) => other !== lesion);
  select(scan, scan.lesions.findLast((other) => !other.isMiss) ?? null);
  if (!lesion.isMiss) offerUndo(scan, lesion, `Lesion ${lesion.number} was removed.`);
}

/** Brings back the last lesion that was removed or corrected, under its number. */
export function undo(scan) {
  const lesion = scan.undoable.pop();
  if (!lesion) return;
  dismiss("undo");
  const others = scan.lesions.filter((other) => other.number !== lesion.number);
  scan.lesions = inOrder([...others, lesion]);
  lesion.turn = ++marksMade;
  select(scan, lesion);
  if (lesion.result) settle(scan, lesion);
  else answer(scan, lesion);
}

export async function answer(scan, lesion) {
  const counts = await diagnose(scan, lesion);
  if (!counts || !scan.lesions.includes(lesion) || scan.controller.signal.aborted) return;
  if (scan.awaited === lesion && lesion.result) scan.moveTo(centerOf(lesion));
  settle(scan, lesion);
  refreshSelected();
}

/** One at a time, since a file may hold more marks than the gateway takes requests. */
async function answerInTurn(scan, lesions) {
  for (const lesion of lesions) if (scan.lesions.includes(lesion)) await answer(scan, lesion);
}

const takenNumbers = (scan) => [...scan.lesions, ...scan.undoable].map((lesion) => lesion.number);

function listed(scan, fields) {
  const number = 1 + Math.max(0, ...takenNumbers(scan));
  const lesion = { number, label: "", isOwn: false, similarCount: FIRST_SIMILAR, turn: ++marksMade, ...fields };
  scan.lesions = inOrder([...scan.lesions, lesion]);
  return lesion;
}

const inOrder = (lesions) => lesions.toSorted((a, b) => a.number - b.number);

/** Decides what an answered mark is: a new lesion, a correction of a listed one, or a miss. */
function settle(scan, lesion) {
  const twin = lesion.result && twinOf(scan, lesion);
  const isRefused = lesion.error?.status < 500;
  const isEmptyClick = lesion.result?.abstained?.code === "no_lesion" && !lesion.request.diameter_mm;
  const wouldSpoil = twin && isAnswered(twin) && !isAnswered(lesion);
  // A miss is shown until the user's next step. It is not numbered, and replaces nothing.
  if (lesion.isByHand && (isRefused || isEmptyClick || wouldSpoil)) changed(lesion, { isMiss: true });
  else if (twin) merge(scan, lesion, twin);
  else if (lesion.isNewFromFile) closeGap(scan, lesion);
  lesion.isNewFromFile = false;
  if (lesion.result) lesion.isByHand = false;
}

/** Files often mark one lesion several times, and the marks that were merged leave their numbers free. */
function closeGap(scan, lesion) {
  const lower = takenNumbers(scan).filter((number) => number < lesion.number);
  changed(lesion, { number: 1 + Math.max(0, ...lower) });
}

/** The nearest other mark of the same lesion, if there is one. */
function twinOf(scan, lesion) {
  const apart = (other) => distance(centerOf(other), centerOf(lesion));
  const isSame = (other) => {
    const { leastMm, shareOfDiameter } = lesion.result.measured && other.result.measured ? SAME_OUTLINED : SAME_BY_HAND;
    return (
      apart(other) <= Math.max(leastMm, shareOfDiameter * Math.min(diameterOf(other) ?? 0, diameterOf(lesion) ?? 0))
    );
  };
  const others = scan.lesions.filter((other) => other !== lesion && other.result && !other.isMiss);
  return others.filter(isSame).sort((a, b) => apart(a) - apart(b))[0];
}

/** The later mark stands, under the earlier number, unless it would replace an answer by none, or the user's own by a file's. */
function merge(scan, ...twins) {
  const [dropped, kept] = twins.sort((a, b) => isAnswered(a) - isAnswered(b) || a.isOwn - b.isOwn || a.turn - b.turn);
  const number = Math.min(dropped.number, kept.number);
  Object.assign(kept, { number, name: kept.name ?? dropped.name, label: kept.label || dropped.label });
  dropped.number = number;
  const selected = scan.selected === dropped ? kept : scan.selected;
  changed(scan, { lesions: inOrder(scan.lesions.filter((other) => other !== dropped)), selected });
  if (kept.isByHand) offerUndo(scan, dropped, `Lesion ${number} was marked again.`);
}

function offerUndo(scan, lesion, text) {
  scan.undoable.push(lesion);
  notify("undo", { text, action: { text: "Undo", run: () => undo(scan) } });
}
