// What can be done with a result: save it to the library, download it, copy its request.

import { call, form, hasKey } from "./api.js";
import { download, element, reporting } from "./dom.js";

export function actions(scan, lesion) {
  const error = element("p", { className: "error", role: "alert", hidden: true });
  const status = element("p", { className: "quiet", role: "status" });
  const code = element("textarea", { rows: 7, readOnly: true, hidden: true, ariaLabel: "The request" });
  const button = (text, action) => element("button", { type: "button", onclick: () => reporting(error, action) }, text);
  const body = (more) => ({ body: form({ ...scan.fields, lesions: [lesion.request], ...more }) });

  const label = element("input", { placeholder: "Label", ariaLabel: "Label", maxLength: 200 });
  const patient = element("input", { placeholder: "Patient key", ariaLabel: "Patient key (a pseudonym)", maxLength: 200 });
  const saving = element("form", { className: "row" }, label, patient, element("button", {}, "Save to library"));
  saving.onsubmit = (event) => {
    event.preventDefault();
    reporting(error, async () => {
      await call("POST", "v1/lesions", body({ label: label.value, patient_key: patient.value }));
      status.textContent = `Saved${label.value ? ` as ${label.value}` : ""}.`;
    });
  };

  async function downloadReport() {
    const { content } = await call("POST", "v1/diagnose", body({ include: "report" }));
    for (const file of content.reports) {
      download(`lesion-${lesion.id}-${file.kind}.dcm`, Uint8Array.from(atob(file.data), (char) => char.charCodeAt(0)));
    }
  }

  async function copy(text) {
    Object.assign(code, { value: text, hidden: false }).select();
    // Only pages on localhost or HTTPS have a clipboard; elsewhere the text stays selected.
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    status.textContent = `${copied ? "Copied" : "Copy the text below"}, and put in the scan's path.`;
  }

  const buttons = [
    button("JSON", () => download(`lesion-${lesion.id}.json`, JSON.stringify(lesion.reply, null, 1))),
    button("DICOM report", downloadReport),
    button("Copy curl", () => copy(asCurl(scan, lesion))),
    button("Copy Python", () => copy(asPython(scan, lesion))),
  ];
  return [element("h3", {}, "Keep"), saving, element("div", { className: "row" }, ...buttons), error, status, code];
}

const address = (path) => new URL(path, location.href).href;
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function asCurl({ seriesUid }, { request }) {
  const fields = { ...request, ...(seriesUid && { series_uid: seriesUid }) };
  const parts = Object.entries(fields).map(([name, value]) => `--form-string ${quoted(`${name}=${value}`)}`);
  const key = hasKey() ? ['-H "Authorization: Bearer $MVCNET_API_KEY"'] : [];
  return [`curl ${quoted(address("v1/diagnose"))}`, ...key, ...parts, "-F files=@scan.zip"].join(" \\\n  ");
}

function asPython({ seriesUid }, { request }) {
  const fields = Object.entries(request).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  const series = seriesUid ? `, series_uid=${JSON.stringify(seriesUid)}` : "";
  return `from mvcnet_client import Client, Lesion

with Client(${JSON.stringify(address("."))}) as client:
    result = client.diagnose("scan.zip", Lesion(${fields.join(", ")})${series})
print(result.lesions[0].probabilities)
`;
}
