// A lesion whose position is typed.

import { mark, select } from "./lesions.js";
import { changed, state } from "./state.js";

export const FRAME_NAMES = {
  center_lps_mm: "LPS mm",
  center_ras_mm: "RAS mm",
  center_pixel: "Column, row",
  center_voxel: "Voxel index",
};

/** The frames that can name a point of this scan. */
export function framesOf(scan) {
  const own = scan.geometry.stack.numbered_by === "index" ? "center_voxel" : "center_pixel";
  return ["center_lps_mm", "center_ras_mm", own];
}

export function markTyped(scan) {
  let request;
  try {
    request = typedRequest(scan, state.typed);
  } catch (error) {
    select(scan, null);
    return changed(state.typed, { error: error.message });
  }
  changed(state.typed, { error: "" });
  return mark(scan, request, { isTyped: true });
}

function typedRequest(scan, { frame, center, diameter, image }) {
  const isPixel = frame === "center_pixel";
  const example = isPixel ? "two numbers, such as 367, 350" : "three numbers, such as 72.0, 77.3, -191.1";
  const request = { [frame]: numbers(center, isPixel ? 2 : 3, `Type the point as ${example}.`) };
  if (diameter.trim() || !state.model.outliner) {
    [request.diameter_mm] = numbers(diameter, 1, "Type the diameter as one number, in mm.");
    if (request.diameter_mm <= 0 || request.diameter_mm > 500)
      throw new Error("The diameter must be above 0 and at most 500 mm.");
  }
  if (isPixel) {
    const { numbered_by: kind, numbers: known } = scan.geometry.stack;
    const [number] = numbers(image, 1, "Type the number of the image.");
    if (!known.includes(number)) throw new Error(`The series has no image ${number}.`);
    request[`${kind}_number`] = number;
  }
  return request;
}

/** A comma is decimal where spaces or semicolons part the numbers, and parts them where nothing else does. */
function numbers(text, count, advice) {
  const bare = text
    .replaceAll("−", "-")
    .replace(/mm|[[\]()]|\b[xyz]\s*[=:]/gi, " ")
    .trim();
  let parts = bare.split(/\s*;\s*|\s*,\s+|\s+,?/);
  if (parts.length === 1 && count > 1) parts = bare.split(",");
  const found = parts.map((part) => (part ? Number(part.replace(",", ".")) : NaN));
  if (found.length !== count || !found.every(Number.isFinite)) throw new Error(advice);
  return found;
}
