// A lesion's request, as a command and as a program.

import { hasKey } from "./api.js";
import { optionsOf } from "./diagnosing.js";

const address = (path) => new URL(path, location.href).href;
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const given = (fields) => Object.entries(fields).filter(([, value]) => value != null);
const optionsAndSeries = (scan, lesion) => ({ ...optionsOf(scan, lesion), series_uid: scan.series.series_uid });

/** The files or folders that were opened, less the marks. After a reload only a volume's name is known. */
function pathsOf({ upload, series }) {
  const paths = upload.source?.paths ?? [series.file_name ?? "scan"];
  return paths
    .filter((path) => path === series.file_name || !upload.mark_files.includes(path))
    .map((path) => `./${path}`);
}

/** curl cannot send a folder, but tar packs whatever was opened. */
export function asCurl(scan, lesion) {
  const fields = given({ ...lesion.request, ...optionsAndSeries(scan, lesion) });
  return [
    `tar -chf - ${pathsOf(scan).map(quoted).join(" ")} | curl ${quoted(address("v1/diagnose"))}`,
    ...(hasKey() ? ['-H "Authorization: Bearer $MVCNET_API_KEY"'] : []),
    ...fields.map(([name, value]) => `--form-string ${quoted(`${name}=${value}`)}`),
    "-F 'files=@-;filename=scan.tar'",
  ].join(" \\\n  ");
}

export function asPython(scan, lesion) {
  const keywords = (fields) =>
    given(fields)
      .map(([name, value]) => `${name}=${JSON.stringify(value)}`)
      .join(", ");
  return `from mvcnet_client import Client, Lesion

with Client(${JSON.stringify(address("."))}) as client:
    lesion = Lesion(${keywords(lesion.request)})
    result = client.diagnose(${JSON.stringify(pathsOf(scan))}, lesion, ${keywords(optionsAndSeries(scan, lesion))})
print(result.lesions[0].probabilities)
`;
}
