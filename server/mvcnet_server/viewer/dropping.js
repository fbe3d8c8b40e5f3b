// Lists the files of a drop, with all that lies in its folders.

/** The entries must be taken before the drop event returns; reading them can wait. */
export async function droppedFiles(transfer) {
  const items = [...transfer.items].map((item) => item.webkitGetAsEntry() ?? item.getAsFile()).filter(Boolean);
  const files = (await Promise.all(items.map(filesBelow))).flat();
  return { files, paths: items.map((item) => item.name) };
}

/** What a file picker gave, in the same form: the files, and the files or folders that were chosen. */
export function pickedFiles(input) {
  const files = [...input.files];
  const paths = new Set(files.map((file) => file.webkitRelativePath.split("/")[0] || file.name));
  return { files, paths: [...paths] };
}

async function filesBelow(entry) {
  if (entry instanceof File) return [entry];
  if (entry.isFile) return [await new Promise((...ends) => entry.file(...ends))];
  const reader = entry.createReader();
  const files = [];
  // A reader gives a folder's entries a hundred at a time.
  for (let batch; (batch = await new Promise((...ends) => reader.readEntries(...ends))).length;) {
    files.push(...(await Promise.all(batch.map(filesBelow))).flat());
  }
  return files;
}
