// Pictures from the gateway. An <img> cannot send the key, so they are fetched.

import { call } from "./api.js";
import { changed, state } from "./state.js";

/** Gives `{ url, error }`, both empty until the picture at this address has come. */
export function picture(address) {
  if (!state.pictures.has(address)) {
    const entry = {};
    state.pictures.set(address, entry);
    call("GET", address, { asBytes: true }).then(
      ({ content }) => changed(entry, { url: URL.createObjectURL(new Blob([content], { type: "image/png" })) }),
      (error) => changed(entry, { error: error.message }),
    );
  }
  return state.pictures.get(address);
}

export function forgetPictures(isStale = () => true) {
  for (const [address, entry] of state.pictures) {
    if (!isStale(entry, address)) continue;
    URL.revokeObjectURL(entry.url);
    state.pictures.delete(address);
  }
  changed();
}
