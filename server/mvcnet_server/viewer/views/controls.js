// Small pieces that several views share.

import { button, h } from "../dom.js";
import { forgetPictures, picture } from "../pictures.js";
import { changed } from "../state.js";
import { plain } from "../wording.js";

export const quiet = (...text) => h("p.quiet", {}, ...text);
export const busy = (text) => h("p.busy", { role: "status" }, text);

export const problem = (message, retry) =>
  h("p.error", { role: "alert" }, plain(message), " ", retry && button("Try again", retry));

/** A captioned text field that shows, and edits, one property of an object in the state. */
export function field(caption, target, name, properties = {}) {
  const oninput = (event) => changed(target, { [name]: event.target.value });
  return h(
    "label",
    {},
    caption,
    h("input", { value: target[name], oninput, maxLength: 200, autocomplete: "off", ...properties }),
  );
}

/** One of the three upright views in a picture of a lesion's nine. */
export function tile(address, plane, alt) {
  const { url, error } = address ? picture(address) : {};
  const retry = () => forgetPictures((entry) => entry.error);
  const instead = error ? button("No picture. Try again", retry, { title: error }) : !address && "No picture";
  return h(`div.tile.${plane}`, {}, url ? h("img", { src: url, alt }) : instead);
}
