// One series of a held scan: its geometry, its slices, the panes' crosshair and the work done on it.

import { call, formData, withQuery } from "./api.js";
import { changed } from "./state.js";
import { dot, nearestIndex } from "./vectors.js";

/** The value of a slice's pixel where images are missing or damaged. */
export const NO_IMAGE = -32768;
const PLANE_ACROSS_AXIS = ["sagittal", "coronal", "axial"];
const CACHED_SLICES = 150;
const ALIGNED = 0.999999;

export class Scan {
  #slices = new Map();
  /** Aborted when the scan leaves the screen. */
  controller = new AbortController();
  lesions = [];
  selected = null;
  /** The lesion whose reply may still move the crosshair, since the user has not. */
  awaited = null;
  undoable = [];
  passedOver = [];
  patientKey = "";
  patientKeyDraft = "";

  /** Opens a series as far as its middle slice, so that it is known to show. */
  static async open(upload, series) {
    const scan = Object.assign(new Scan(), { upload, series });
    scan.geometry = await scan.get("geometry");
    scan.positions = [0, 1, 2].map((axis) => slicePositions(scan.geometry, axis));
    const { low_lps_mm: low, high_lps_mm: high } = scan.geometry;
    scan.middle = low.map((value, axis) => (value + high[axis]) / 2);
    scan.crosshair = scan.middle;
    const hu = await scan.slice(2, scan.sliceIndex(2));
    // A volume has no UID and careless anonymisers repeat one, so the pixels name the work too.
    scan.workKey = [series.series_uid, low, checksum(hu)].join(" ");
    return scan;
  }

  address(part, query = {}) {
    return withQuery(`v1/scans/${this.upload.id}/${part}`, { ...query, series_uid: this.series.series_uid });
  }

  async get(part, query, options) {
    return (await this.#call("GET", this.address(part, query), options)).content;
  }

  async post(path, fields, options) {
    const body = formData({ scan_id: this.upload.id, series_uid: this.series.series_uid, ...fields });
    return (await this.#call("POST", path, { body, ...options })).content;
  }

  async #call(method, path, options) {
    try {
      return await call(method, path, options);
    } catch (error) {
      if (error.code !== "not_found") throw error;
      changed(this.upload, { isGone: true });
      throw new Error("The gateway no longer holds the scan.");
    }
  }

  sliceIndex(axis, position = this.crosshair[axis]) {
    return nearestIndex(this.positions[axis], position);
  }

  slice(axis, index) {
    const key = `${axis} ${index}`;
    if (!this.#slices.has(key)) {
      const query = { plane: PLANE_ACROSS_AXIS[axis], position_mm: this.positions[axis][index] };
      const pending = this.get("slice", query, { asBytes: true }).then((bytes) => new Int16Array(bytes));
      pending.catch(() => this.#slices.delete(key));
      this.#slices.set(key, pending);
      if (this.#slices.size > CACHED_SLICES) this.#slices.delete(this.#slices.keys().next().value);
    }
    return this.#slices.get(key);
  }

  /** Names the scan's own image at a point, for the pane that runs most nearly along the images. */
  imageName(axis, point) {
    const { normal_lps: normal, depths_mm: depths, numbers, numbered_by: kind, gaps } = this.geometry.stack;
    if (Math.abs(normal[axis]) < Math.max(...normal.map(Math.abs))) return "";
    const depth = dot(normal, point);
    const index = nearestIndex(depths, depth);
    const isOnImage = Math.abs(depths[index] - depth) < 0.05;
    if (!isOnImage && gaps.some((at) => depths[at] < depth && depth < depths[at + 1])) return "";
    const word = { instance: "image", frame: "frame", index: "slice index" }[kind];
    return numbers[index] == null ? "" : `${isOnImage ? "" : "near "}${word} ${numbers[index]}`;
  }

  contains(point) {
    const { low_lps_mm: low, high_lps_mm: high } = this.geometry;
    return point.every((value, axis) => low[axis] <= value && value <= high[axis]);
  }

  moveTo(point) {
    const { low_lps_mm: low, high_lps_mm: high } = this.geometry;
    const crosshair = point.map((value, axis) => Math.min(Math.max(value, low[axis]), high[axis]));
    changed(this, { crosshair, awaited: null });
  }

  step(axis, count) {
    const positions = this.positions[axis];
    const index = Math.min(Math.max(this.sliceIndex(axis) + count, 0), positions.length - 1);
    this.moveTo(this.crosshair.with(axis, positions[index]));
  }
}

/** Along the stack these are its own images, and one stop in each gap. Across it they are even. */
function slicePositions({ low_lps_mm: low, high_lps_mm: high, step_mm: steps, stack }, axis) {
  const direction = stack.normal_lps[axis];
  if (Math.abs(direction) > ALIGNED) {
    const inGaps = stack.gaps.map((at) => (stack.depths_mm[at] + stack.depths_mm[at + 1]) / 2);
    const others = low.map((value, other) => (other === axis ? 0 : (value + high[other]) / 2));
    const offset = dot(stack.normal_lps, others);
    return [...stack.depths_mm, ...inGaps].map((depth) => (depth - offset) / direction).sort((a, b) => a - b);
  }
  const length = Math.round((high[axis] - low[axis]) / steps[axis]) + 1;
  return Array.from({ length }, (_, index) => low[axis] + index * steps[axis]);
}

const checksum = (values) => values.reduce((sum, value) => (Math.imul(sum, 31) + value) | 0, 0);
