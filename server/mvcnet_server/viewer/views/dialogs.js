// The dialogs of the library and of the API key.

import { closeKeyDialog, forgetKey, hasKey, tryKey } from "../api.js";
import { button, choice, dialog, form, h } from "../dom.js";
import { closeLibrary, correct, erase, loadPage, openLibrary } from "../library.js";
import { joined, millimetres, plain } from "../wording.js";
import { busy, field, problem, quiet, tile } from "./controls.js";

const ORDERS = [
  ["newest", "Newest first"],
  ["oldest", "Oldest first"],
];

export function libraryDialog(listing) {
  const { filters, cards, count, next, error, isLoading } = listing;
  const filter = (name, value) => openLibrary({ ...filters, [name]: value });
  const filterField = (caption, name) =>
    field(caption, filters, name, { oninput: ({ target }) => filter(name, target.value) });
  const isFiltered = filters.search || filters.label || filters.patient_key;
  const counted = count == null ? "" : `${count} ${count === 1 ? "lesion" : "lesions"}${isFiltered ? " found" : ""}`;
  return dialog(
    "dialog.library",
    "Library",
    closeLibrary,
    h(
      "div.title",
      {},
      h("h2", {}, "Library"),
      h("span.quiet", { id: "count" }, counted),
      button("Close", closeLibrary),
    ),
    h(
      "div.fields",
      {},
      filterField("Search", "search"),
      filterField("With the label", "label"),
      filterField("Of the patient key", "patient_key"),
      choice("Order", filters.order, ORDERS, (order) => filter("order", order)),
    ),
    h(
      "div.cards",
      {},
      cards.map((each) => card(listing, each)),
    ),
    count === 0 && !isFiltered && quiet("No lesion has been saved yet."),
    error && problem(error.message, () => loadPage(listing)),
    next != null && button("More", () => loadPage(listing), { disabled: Boolean(isLoading) }),
    isLoading && busy("Loading…"),
  );
}

function card(listing, own) {
  const { lesion, draft, error } = own;
  const unsearchable =
    lesion.status !== "searchable" && (lesion.reason ?? "It cannot be found yet: the model has still to read it.");
  return h(
    "article",
    { key: lesion.id },
    h(
      "div.tiles",
      {},
      ["axial", "coronal", "sagittal"].map((plane) => tile(lesion.picture, plane, `${plane} view`)),
    ),
    h("h2", {}, lesion.label ?? "No label"),
    quiet(
      joined(
        lesion.summary ?? millimetres(lesion.diameter_mm),
        `added ${lesion.added_at.slice(0, 10)}`,
        `id ${lesion.id}`,
      ),
    ),
    unsearchable && h("p.caution", {}, plain(unsearchable)),
    form(
      "form.fields",
      () => correct(listing, own),
      field("Label", draft, "label"),
      field("Patient key", draft, "patient_key"),
      field("Own id", draft, "lesion_id"),
      h(
        "div.row",
        {},
        h("button", { disabled: Boolean(own.isBusy) }, "Save changes"),
        button("Erase", () => erase(listing, own)),
      ),
    ),
    error && problem(error),
  );
}

export function keyDialog(own) {
  const cancel = () => closeKeyDialog();
  return dialog(
    "dialog.key",
    "Sign in",
    cancel,
    h("h2", {}, "API key"),
    quiet(own.reason),
    form(
      "form.fields",
      () => tryKey(own),
      field("API key", own, "draft", { type: "password", required: true, maxLength: 4096 }),
      h(
        "div.row",
        {},
        h("button.primary", {}, "Continue"),
        button("Cancel", cancel),
        hasKey() && button("Forget the key", forgetKey),
      ),
    ),
    own.error && problem(own.error),
  );
}
