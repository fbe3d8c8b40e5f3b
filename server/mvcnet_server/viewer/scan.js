// One series of a held scan: its geometry, its slices, and the crosshair that the panes share.

import { call } from "./api.js";

const CACHED_SLICES = 150;

export class Scan extends EventTarget {
  #slices = new Map();
  lesions = [];
  selected = null;

  static async open(id, seriesUid) {
    const scan = Object.assign(new Scan(), { id, seriesUid });
    scan.geometry = (await call("GET", scan.#path("geometry"))).content;
    const { low_lps_mm: low, high_lps_mm: high } = scan.geometry;
    scan.moveTo(low.map((value, axis) => (value + high[axis]) / 2));
    return scan;
  }

  #path(part, query = {}) {
    const series = this.seriesUid ? { series_uid: this.seriesUid } : {};
    return `v1/scans/${this.id}/${part}?${new URLSearchParams({ ...query, ...series })}`;
  }

  get fields() {
    return { scan_id: this.id, series_uid: this.seriesUid };
  }

  sliceCount(axis) {
    return this.sliceIndex(axis, this.geometry.high_lps_mm[axis]) + 1;
  }

  sliceIndex(axis, position = this.crosshair[axis]) {
    return Math.round((position - this.geometry.low_lps_mm[axis]) / this.geometry.step_mm[axis]);
  }

  slicePosition(axis, index = this.sliceIndex(axis)) {
    return this.geometry.low_lps_mm[axis] + index * this.geometry.step_mm[axis];
  }

  slice(plane, axis, index) {
    const key = `${plane} ${index}`;
    if (!this.#slices.has(key)) {
      const path = this.#path("slice", { plane, position_mm: this.slicePosition(axis, index) });
      const pending = call("GET", path, { type: "bytes" }).then(({ content }) => new Int16Array(content));
      pending.catch(() => this.#slices.delete(key));
      this.#slices.set(key, pending);
      if (this.#slices.size > CACHED_SLICES) this.#slices.delete(this.#slices.keys().next().value);
    }
    return this.#slices.get(key);
  }

  moveTo(point) {
    const { low_lps_mm: low, high_lps_mm: high } = this.geometry;
    this.crosshair = point.map((value, axis) => Math.min(Math.max(value, low[axis]), high[axis]));
    this.changed();
  }

  step(axis, count) {
    this.moveTo(this.crosshair.with(axis, this.slicePosition(axis, this.sliceIndex(axis) + count)));
  }

  changed() {
    this.dispatchEvent(new Event("change"));
  }
}
