// The one state that the page is drawn from. Whatever changes it calls `changed`.
//
// A request writes its reply only into the scan, lesion or listing that it was made for. Once that
// object has left the state, a late reply can therefore change nothing on the page.

export const state = {
  model: null,
  opening: null, // { text, share, controller } while a scan is on its way
  upload: null, // the gateway's description of the held files, and the files while this page has them
  scan: null, // the series on screen, with its lesions
  arriving: new Set(), // the ids of uploads that are held, but not yet on screen
  undeleted: [], // the ids of uploads that the gateway has still to delete
  notices: new Map(), // by topic
  pictures: new Map(), // by address
  library: null, // the open listing
  libraryChanges: 0,
  keyDialog: null,
  typed: { isOpen: false, frame: "center_lps_mm", center: "", diameter: "", image: "", error: "" },
  similarSource: "",
  similarPlane: "axial",
  isEvidenceOpen: false,
  showsHeat: true,
  window: "Lung",
  pointer: null, // { pane, offsetX, offsetY } while the mouse is over a pane
  isDropping: false,
};

const listeners = [];
let isDue = false;

export const onChange = (listener) => listeners.push(listener);

/** Applies `changes` to `target`, if given, and has the page drawn before the next event. */
export function changed(target = {}, changes = {}) {
  Object.assign(target, changes);
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    for (const listener of listeners) listener();
  });
}
