// What can be done with a result: save it to the library, download it, copy its request.

import { named } from "./diagnosing.js";
import { libraryChanged } from "./library.js";
import { notify, reporting } from "./notices.js";
import { changed } from "./state.js";
import { fileStemOf } from "./wording.js";

export function save(scan, lesion) {
  const label = lesion.label.trim();
  const name = `Lesion ${lesion.number} of ${fileStemOf(scan.series)}`;
  changed(lesion, { isSaving: true });
  return reporting(`save ${name}`, `${name} was not saved.`, async () => {
    const fields = { lesions: [lesion.request], label, patient_key: scan.patientKeyDraft.trim() };
    await scan.post("v1/lesions", fields).finally(() => changed(lesion, { isSaving: false }));
    notify("news", { text: `Lesion ${lesion.number} was saved${label && ` as ${label}`}.` });
    libraryChanged();
  });
}

export function downloadJson(scan, lesion) {
  const reply = { ...lesion.reply, lesions: [{ ...lesion.result, id: String(lesion.number) }] };
  download(`${fileStemOf(scan.series)}_lesion-${lesion.number}.json`, JSON.stringify(reply, null, 1));
}

/** Downloads the DICOM objects of these kinds, which cover all the listed lesions. */
export function downloadDicom(scan, kinds) {
  return reporting("download", "Nothing was downloaded.", async () => {
    const lesions = scan.lesions.filter((lesion) => !lesion.isMiss);
    const lacking = lesions.find((lesion) => !lesion.result);
    if (lacking?.error) throw new Error(`Lesion ${lacking.number} failed. Try it again, or remove it.`);
    if (lacking) throw new Error(`Lesion ${lacking.number} is still waiting for its result.`);
    notify("news", { text: "Writing the DICOM files…" });
    const { reports } = await scan.post("v1/diagnose", { lesions: lesions.map(named), include: "report", similar: 0 });
    const files = reports.filter((file) => kinds.includes(file.kind));
    if (!files.length) throw new Error("No lesion has an outline that DICOM can hold.");
    const numbers = lesions.map((lesion) => lesion.number);
    for (const { kind, data } of files) {
      const part = kind === "key_image" ? `lesion-${numbers.shift()}` : kind;
      download(
        `${fileStemOf(scan.series)}_${part}.dcm`,
        Uint8Array.from(atob(data), (char) => char.charCodeAt(0)),
      );
    }
    notify("news", { text: `Downloaded ${files.length === 1 ? "one file" : `${files.length} files`}.` });
  });
}

export async function copy(code) {
  // Only pages on localhost or HTTPS have a clipboard; elsewhere the user copies the text.
  const isCopied = await navigator.clipboard?.writeText(code).then(
    () => true,
    () => false,
  );
  notify("news", { text: `${isCopied ? "Copied" : "Copy this"}. Run it in the folder where the scan lies.`, code });
}

function download(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
