// Draws the page from the state whenever that changes, and takes what concerns the whole window.

import { get } from "./api.js";
import { draw, h } from "./dom.js";
import { droppedFiles } from "./dropping.js";
import { undo } from "./lesions.js";
import { rememberWork } from "./memory.js";
import { reporting } from "./notices.js";
import { openFiles, reopen } from "./opening.js";
import { changed, onChange, state } from "./state.js";
import { keyDialog, libraryDialog } from "./views/dialogs.js";
import { header } from "./views/header.js";
import { sidebar } from "./views/sidebar.js";
import { stage } from "./views/stage.js";

const page = () => [
  header(),
  h("main", {}, stage(), sidebar()),
  state.library && libraryDialog(state.library),
  state.keyDialog && keyDialog(state.keyDialog),
];
const hasFiles = (event) => event.dataTransfer.types.includes("Files");

document.ondragover = (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  changed(state, { isDropping: true });
};
document.ondragleave = () => changed(state, { isDropping: false });
document.ondrop = (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  changed(state, { isDropping: false });
  openFiles(droppedFiles(event.dataTransfer));
};
document.onkeydown = (event) => {
  const isUndo = event.key === "z" && (event.ctrlKey || event.metaKey);
  if (isUndo && state.scan && !event.target.closest("input, textarea, dialog")) undo(state.scan);
};

document.body.replaceChildren();
onChange(() => draw(document.body, page()));
onChange(rememberWork);
reopen();
// Asking for the model also asks for the key, before a scan is uploaded in vain.
reporting("open", "The model could not be asked for.", () => get("v1/model"));
