// The site's library: listing, correcting and erasing.

import { call, get } from "./api.js";
import { refreshSelected } from "./diagnosing.js";
import { notify } from "./notices.js";
import { forgetPictures } from "./pictures.js";
import { changed, state } from "./state.js";

const PAGE_SIZE = 12;
const NO_FILTERS = { search: "", label: "", patient_key: "", order: "newest" };

/** Starts a new listing. Pages that are still on their way go to the old one, and are never seen. */
export function openLibrary(filters = {}) {
  changed(state, { library: { filters: { ...NO_FILTERS, ...filters }, cards: [], count: null, next: null } });
  return loadPage(state.library);
}

export const closeLibrary = () => changed(state, { library: null });

export async function loadPage(listing) {
  if (listing.isLoading) return;
  changed(listing, { isLoading: true, error: null });
  try {
    const page = await get("v1/lesions", { ...listing.filters, limit: PAGE_SIZE, after: listing.next });
    changed(listing, { cards: [...listing.cards, ...page.lesions.map(cardOf)], count: page.count, next: page.next });
  } catch (error) {
    changed(listing, { error });
  }
  changed(listing, { isLoading: false });
}

const cardOf = (lesion) => ({
  lesion,
  draft: { label: lesion.label ?? "", patient_key: lesion.patient_key ?? "", lesion_id: lesion.lesion_id ?? "" },
});

/** Sends only what was edited, so that it undoes nobody else's change to the rest. */
export function correct(listing, card) {
  const edited = Object.entries(card.draft).filter(([name, text]) => text !== (card.lesion[name] ?? ""));
  const body = JSON.stringify(Object.fromEntries(edited.map(([name, text]) => [name, text.trim() || null])));
  return change(listing, card, "It was not changed.", async (path) => {
    changed(card, { lesion: (await call("PATCH", path, { body })).content });
  });
}

export function erase(listing, card) {
  if (!confirm("Erase this lesion, with its pixels, for good?")) return;
  return change(listing, card, "It was not erased.", async (path) => {
    await call("DELETE", path);
    changed(listing, { cards: listing.cards.filter((other) => other !== card), count: listing.count - 1 });
  });
}

async function change(listing, card, failure, action) {
  if (card.isBusy) return;
  changed(card, { isBusy: true, error: "" });
  try {
    await action(`v1/lesions/${encodeURIComponent(card.lesion.id)}`);
    libraryChanged();
  } catch (error) {
    card.error = `${failure} ${error.message}`;
    if (listing !== state.library)
      notify(card.lesion.id, { text: `Library lesion ${card.lesion.id}: ${card.error}`, isError: true });
  }
  changed(card, { isBusy: false });
}

/** Makes every list of similar lesions out of date. */
export function libraryChanged() {
  changed(state, { libraryChanges: state.libraryChanges + 1 });
  forgetPictures((entry) => entry.error);
  refreshSelected();
}
