// The library's dialog: browse, relabel and erase.

import { call, picture } from "./api.js";
import { byId, element, reporting } from "./dom.js";

const PAGE_SIZE = 12;

export function openLibrary() {
  byId("library-list").replaceChildren();
  byId("library").showModal();
  return loadPage(0);
}

function loadPage(after) {
  return reporting(byId("library-error"), async () => {
    const { content: page } = await call("GET", `v1/lesions?limit=${PAGE_SIZE}&after=${after}`);
    byId("library-list").append(...page.lesions.map(card));
    if (!after && !page.lesions.length) byId("library-list").append("No lesion has been saved yet.");
    Object.assign(byId("library-more"), { hidden: page.next == null, onclick: () => loadPage(page.next) });
  });
}

function card(lesion) {
  const path = `v1/lesions/${lesion.id}`;
  const error = element("p", { className: "error", role: "alert", hidden: true });
  const title = element("h2", {}, lesion.label ?? "No label");
  const label = element("input", { value: lesion.label ?? "", ariaLabel: "Label", maxLength: 200 });
  const erase = element("button", { type: "button" }, "Erase");
  const controls = element("form", { className: "row" }, label, element("button", {}, "Relabel"), erase);
  const facts = [`${lesion.diameter_mm} mm`, lesion.patient_key, lesion.added_at.slice(0, 10), lesion.status];
  const article = element(
    "article",
    {},
    picture(lesion.picture, { alt: "The lesion's nine views" }),
    title,
    element("p", { className: "quiet" }, facts.filter(Boolean).join(" · ")),
    controls,
    error,
  );
  controls.onsubmit = (event) => {
    event.preventDefault();
    reporting(error, async () => {
      const { content } = await call("PATCH", path, { body: JSON.stringify({ label: label.value || null }) });
      title.textContent = content.label ?? "No label";
    });
  };
  erase.onclick = () =>
    confirm("Erase this lesion, with its pixels, for good?") &&
    reporting(error, () => call("DELETE", path).then(() => article.remove()));
  return article;
}
