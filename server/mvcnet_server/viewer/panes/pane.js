// One plane through the scan: where it looks, and the slice that it has loaded.

import { NO_IMAGE } from "../scan.js";
import { changed, state } from "../state.js";
import { paint, windowed } from "./painting.js";

// The LPS axes along a pane's columns, rows and depth; whether rows rise with their axis; and the
// letters at its left, right, top and bottom.
const PLANES = {
  axial: { across: 0, down: 1, depth: 2, sign: 1, letters: "RLAP" },
  coronal: { across: 0, down: 2, depth: 1, sign: -1, letters: "RLSI" },
  sagittal: { across: 1, down: 2, depth: 0, sign: -1, letters: "APSI" },
};
const MOST_ZOOM = 16;

class Pane {
  #loadingFor = null;
  #followed = null;
  #painted = [];

  constructor(plane) {
    Object.assign(this, { plane, axes: PLANES[plane], scan: null, shown: null, failure: null, drag: null });
  }

  /** Starts afresh if the scan is another. It comes before anything is read of the pane. */
  follow(scan) {
    if (scan === this.scan) return;
    Object.assign(this, { scan, zoom: 1, middle: scan?.middle, shown: null, failure: null, drag: null });
  }

  /** Paints the state, and fetches the crosshair's slice if another is shown. */
  drawOn(canvas) {
    if (canvas !== this.canvas) {
      this.canvas = canvas;
      new ResizeObserver(() => changed()).observe(canvas);
      if (this.plane === "axial") canvas.focus();
    }
    this.#keepCrosshairInView();
    const { shown } = this;
    if (shown && shown.window !== state.window) {
      Object.assign(shown, { window: state.window, picture: windowed(shown.hu, this.size, state.window) });
    }
    this.#paintIfChanged();
    canvas.dataset.slice = shown?.index ?? "";
    this.#load();
  }

  get size() {
    return [this.axes.across, this.axes.down].map((axis) => this.scan.geometry.size[axis]);
  }

  /** Screen pixels a millimetre. */
  get scale() {
    const [columns, rows] = this.size;
    const fit = Math.min(this.canvas.clientWidth / columns, this.canvas.clientHeight / rows);
    return (this.zoom * fit) / this.scan.geometry.pixel_mm;
  }

  /** The centre of the slice's top left pixel. */
  get corner() {
    const { low_lps_mm: low, high_lps_mm: high } = this.scan.geometry;
    return this.axes.sign > 0 ? low : low.with(this.axes.down, high[this.axes.down]);
  }

  /** Where the slice on the canvas lies, which may lag behind the crosshair. */
  get position() {
    return this.scan.positions[this.axes.depth][this.shown.index];
  }

  toScreen(point) {
    const { across, down, sign } = this.axes;
    return [
      this.canvas.clientWidth / 2 + (point[across] - this.middle[across]) * this.scale,
      this.canvas.clientHeight / 2 + (point[down] - this.middle[down]) * this.scale * sign,
    ];
  }

  toPatient({ offsetX, offsetY }) {
    const { across, down, depth, sign } = this.axes;
    const point = this.middle.with(depth, this.position);
    point[across] += (offsetX - this.canvas.clientWidth / 2) / this.scale;
    point[down] += ((offsetY - this.canvas.clientHeight / 2) / this.scale) * sign;
    return point;
  }

  huAt(point) {
    const { across, down, sign } = this.axes;
    const pixels = (axis) => (point[axis] - this.corner[axis]) / this.scan.geometry.pixel_mm;
    const [column, row] = [Math.round(pixels(across)), Math.round(pixels(down) * sign)];
    const [columns] = this.size;
    const hu = column >= 0 && column < columns ? this.shown.hu[row * columns + column] : undefined;
    return hu === NO_IMAGE ? undefined : hu;
  }

  zoomBy(factor, fixed) {
    const zoom = Math.min(Math.max(this.zoom * factor, 1), MOST_ZOOM);
    const middle = this.middle.map((value, axis) => fixed[axis] + ((value - fixed[axis]) * this.zoom) / zoom);
    changed(this, { zoom, middle: zoom === 1 ? this.scan.middle : middle });
  }

  /** The page is drawn at every move of the mouse, and most moves change nothing in a pane. */
  #paintIfChanged() {
    const { canvas, scan } = this;
    const view = [canvas, canvas.clientWidth, canvas.clientHeight, this.zoom, this.middle, this.drag?.end];
    const lesions = scan.lesions.flatMap((lesion) => [lesion.result, lesion.number, lesion.isMiss]);
    const inputs = [...view, this.shown?.picture, scan.crosshair, scan.selected, scan.lesions, ...lesions];
    if (inputs.some((input, index) => input !== this.#painted[index])) paint(this);
    this.#painted = inputs;
  }

  #keepCrosshairInView() {
    const { crosshair } = this.scan;
    if (crosshair === this.#followed) return;
    this.#followed = crosshair;
    const [x, y] = this.toScreen(crosshair);
    const isOff = x < 0 || y < 0 || x > this.canvas.clientWidth || y > this.canvas.clientHeight;
    if (isOff && this.zoom > 1 && !this.drag) this.middle = crosshair;
  }

  /** Loads one slice at a time, so that fast scrolling skips slices instead of queueing them. */
  async #load() {
    const {
      scan,
      axes: { depth },
    } = this;
    const index = scan.sliceIndex(depth);
    if (index === this.shown?.index && this.failure) changed(this, { failure: null });
    if (this.#loadingFor === scan || this.drag || index === this.shown?.index || index === this.failure?.index) return;
    this.#loadingFor = scan;
    const ahead = index + Math.sign(index - (this.shown?.index ?? index));
    const outcome = await scan.slice(depth, index).then(
      (hu) => ({ shown: { index, hu, hasGap: hu.includes(NO_IMAGE) }, failure: null }),
      (error) => ({ failure: { index, message: error.message } }),
    );
    if (this.#loadingFor === scan) this.#loadingFor = null;
    if (scan !== this.scan || this.drag) return;
    changed(this, outcome);
    if (outcome.shown && ahead in scan.positions[depth]) scan.slice(depth, ahead);
  }
}

export const panes = Object.keys(PLANES).map((plane) => new Pane(plane));
