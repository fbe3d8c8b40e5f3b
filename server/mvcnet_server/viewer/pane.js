// One plane through the scan: it draws the slice and its overlays, and turns input into moves.

import { element } from "./dom.js";

// The LPS axes along a pane's columns, rows and depth; whether rows rise with their axis; and the
// letters at its left, right, top and bottom.
const PLANES = {
  axial: { across: 0, down: 1, depth: 2, sign: 1, letters: "RLAP" },
  coronal: { across: 0, down: 2, depth: 1, sign: -1, letters: "RLSI" },
  sagittal: { across: 1, down: 2, depth: 0, sign: -1, letters: "APSI" },
};
const LEAST_DRAG_PIXELS = 4;
const WHEEL_PIXELS_A_SLICE = 50;
const SELECTED = "#ffd84d";

export class Pane {
  #image = document.createElement("canvas");
  #shown = null;
  #loading = false;
  #drag = null;
  #wheel = 0;

  /** `on` has the callbacks mark(centre, diameter), pick(), hover(point, hu) and error(error). */
  constructor(container, on) {
    Object.assign(this, PLANES[container.dataset.plane], { plane: container.dataset.plane, on });
    this.canvas = element("canvas", { tabIndex: 0, role: "img", ariaLabel: `${this.plane} slice` });
    container.append(this.canvas);
    new ResizeObserver(() => this.#draw()).observe(container);
    this.canvas.onpointerdown = (event) => this.#press(event);
    this.canvas.onpointermove = (event) => this.#move(event);
    this.canvas.onpointerup = () => this.#release();
    this.canvas.onpointercancel = () => (this.#drag = null);
    this.canvas.onkeydown = (event) => this.#key(event);
    this.canvas.addEventListener("wheel", (event) => this.#scroll(event), { passive: false });
  }

  show(scan) {
    Object.assign(this, { scan, zoom: 1, middle: [...scan.crosshair] });
    this.#shown = null;
    scan.addEventListener("change", () => this.#update());
    return this.#update();
  }

  setWindow(level, width) {
    this.window = { low: level - width / 2, width };
    if (this.#shown) this.#paint();
    this.#draw();
  }

  get #size() {
    return [this.across, this.down].map((axis) => this.scan.geometry.size[axis]);
  }

  /** Screen pixels a millimetre. */
  get #scale() {
    const [columns, rows] = this.#size;
    const fit = Math.min(this.canvas.clientWidth / columns, this.canvas.clientHeight / rows);
    return (this.zoom * fit) / this.scan.geometry.pixel_mm;
  }

  /** The centre of the slice's top left pixel. */
  get #corner() {
    const { low_lps_mm: low, high_lps_mm: high } = this.scan.geometry;
    return this.sign > 0 ? low : low.with(this.down, high[this.down]);
  }

  toScreen(point) {
    return [
      this.canvas.clientWidth / 2 + (point[this.across] - this.middle[this.across]) * this.#scale,
      this.canvas.clientHeight / 2 + (point[this.down] - this.middle[this.down]) * this.#scale * this.sign,
    ];
  }

  #toPatient({ offsetX, offsetY }) {
    const point = this.middle.with(this.depth, this.scan.slicePosition(this.depth, this.#shown?.index));
    point[this.across] += (offsetX - this.canvas.clientWidth / 2) / this.#scale;
    point[this.down] += ((offsetY - this.canvas.clientHeight / 2) / this.#scale) * this.sign;
    return point;
  }

  /** Loads one slice at a time, so that fast scrolling skips slices instead of queueing them. */
  async #update() {
    const [x, y] = this.toScreen(this.scan.crosshair);
    const isOff = x < 0 || y < 0 || x > this.canvas.clientWidth || y > this.canvas.clientHeight;
    if (isOff && this.zoom > 1 && !this.#drag) this.middle = [...this.scan.crosshair];
    this.#draw();
    if (this.#loading) return;
    this.#loading = true;
    try {
      while (this.#shown?.index !== this.scan.sliceIndex(this.depth)) {
        const { scan } = this;
        const index = scan.sliceIndex(this.depth);
        const ahead = index + Math.sign(index - (this.#shown?.index ?? index));
        const hu = await scan.slice(this.plane, this.depth, index);
        if (scan !== this.scan) continue;
        this.#shown = { index, hu };
        this.#paint();
        this.#draw();
        this.canvas.dataset.slice = index;
        if (ahead >= 0 && ahead < scan.sliceCount(this.depth)) scan.slice(this.plane, this.depth, ahead);
      }
    } catch (error) {
      this.on.error(error);
    } finally {
      this.#loading = false;
    }
  }

  #paint() {
    const picture = new ImageData(...this.#size);
    const { data } = picture;
    const { hu } = this.#shown;
    const { low, width } = this.window;
    for (let index = 0; index < hu.length; index++) {
      data[4 * index] = data[4 * index + 1] = data[4 * index + 2] = ((hu[index] - low) * 255) / width;
      data[4 * index + 3] = 255;
    }
    [this.#image.width, this.#image.height] = this.#size;
    this.#image.getContext("2d").putImageData(picture, 0, 0);
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    if (!this.#shown) return;
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const pixel = this.scan.geometry.pixel_mm * this.#scale;
    const [left, top] = this.toScreen(this.#corner);
    context.drawImage(this.#image, left - pixel / 2, top - pixel / 2, ...this.#size.map((n) => n * pixel));
    context.font = "12px system-ui, sans-serif";
    this.#drawCrosshair(context, width, height);
    this.#drawLesions(context);
    this.#drawCaptions(context, width, height);
  }

  #drawCrosshair(context, width, height) {
    const [x, y] = this.toScreen(this.scan.crosshair);
    const gap = Math.max(14, ((this.scan.selected?.diameter_mm ?? 0) / 2 + 4) * this.#scale);
    const arms = [[0, y, x - gap, y], [x + gap, y, width, y], [x, 0, x, y - gap], [x, y + gap, x, height]];
    for (const arm of arms) line(context, "#58b6ff70", ...arm);
  }

  #drawLesions(context) {
    const position = this.scan.slicePosition(this.depth, this.#shown.index);
    for (const lesion of this.scan.lesions) {
      const squared = (lesion.diameter_mm / 2) ** 2 - (lesion.center_lps_mm[this.depth] - position) ** 2;
      if (squared <= 0) continue;
      const [x, y] = this.toScreen(lesion.center_lps_mm);
      const radius = Math.sqrt(squared) * this.#scale;
      context.strokeStyle = context.fillStyle = lesion === this.scan.selected ? SELECTED : "#7ee0a0";
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      context.stroke();
      caption(context, lesion.id, x + 0.8 * radius + 3, y - 0.8 * radius - 3);
    }
    if (this.#drag?.end && !this.#drag.isPan) {
      const { start, end } = this.#drag;
      const [x, y] = this.toScreen(end);
      line(context, SELECTED, ...this.toScreen(start), x, y);
      context.fillStyle = SELECTED;
      caption(context, `${distance(start, end).toFixed(1)} mm`, x + 10, y - 6);
    }
  }

  #drawCaptions(context, width, height) {
    context.fillStyle = "#dfe5ec";
    const { index } = this.#shown;
    const position = `${"xyz"[this.depth]} ${this.scan.slicePosition(this.depth, index).toFixed(1)} mm`;
    caption(context, `${this.plane.toUpperCase()}  ${index + 1}/${this.scan.sliceCount(this.depth)}`, 8, 18);
    caption(context, position, 8, 34);
    const barMm = this.zoom > 2 ? 10 : 50;
    line(context, "#dfe5ec", 8, height - 10, 8 + barMm * this.#scale, height - 10);
    caption(context, `${barMm} mm`, 8, height - 16);
    Object.assign(context, { textAlign: "center", font: "bold 14px system-ui, sans-serif", fillStyle: "#58b6ff" });
    const places = [[12, height / 2 - 6], [width - 12, height / 2 - 6], [width / 2 + 10, 18], [width / 2 + 10, height - 8]];
    places.forEach((place, side) => caption(context, this.letters[side], ...place));
  }

  #press(event) {
    if (!this.#shown || event.button > 1) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.#drag = { start: this.#toPatient(event), isPan: event.shiftKey || event.button === 1 };
  }

  #move(event) {
    if (!this.#shown) return;
    const point = this.#toPatient(event);
    const drag = this.#drag;
    if (drag?.isPan) this.middle = this.middle.map((value, axis) => value + drag.start[axis] - point[axis]);
    else if (drag && distance(drag.start, point) * this.#scale > LEAST_DRAG_PIXELS) drag.end = point;
    if (drag) this.#draw();
    const [column, row] = [this.across, this.down].map((axis, isRow) =>
      Math.round(((point[axis] - this.#corner[axis]) * (isRow ? this.sign : 1)) / this.scan.geometry.pixel_mm),
    );
    const [columns] = this.#size;
    this.on.hover(point, column >= 0 && column < columns ? this.#shown.hu[row * columns + column] : undefined);
  }

  #release() {
    const drag = this.#drag;
    this.#drag = null;
    if (!drag || drag.isPan) return;
    const center = drag.start.map((value, axis) => (value + (drag.end ?? drag.start)[axis]) / 2);
    this.scan.moveTo(center);
    if (drag.end) this.on.mark(center, distance(drag.start, drag.end));
  }

  #scroll(event) {
    event.preventDefault();
    if (event.ctrlKey || event.metaKey) return this.#zoomBy(event.deltaY < 0 ? 1.2 : 1 / 1.2, this.#toPatient(event));
    this.#wheel += event.deltaMode ? Math.sign(event.deltaY) * WHEEL_PIXELS_A_SLICE : event.deltaY;
    if (Math.abs(this.#wheel) < WHEEL_PIXELS_A_SLICE) return;
    this.scan.step(this.depth, -Math.sign(this.#wheel));
    this.#wheel = 0;
  }

  #zoomBy(factor, fixed) {
    const zoom = Math.min(Math.max(this.zoom * factor, 1), 16);
    const { low_lps_mm: low, high_lps_mm: high } = this.scan.geometry;
    this.middle = this.middle.map((value, axis) =>
      zoom === 1 ? (low[axis] + high[axis]) / 2 : fixed[axis] + ((value - fixed[axis]) * this.zoom) / zoom,
    );
    this.zoom = zoom;
    this.#draw();
  }

  #key(event) {
    const { scan } = this;
    const vertical = (count) => () =>
      event.shiftKey ? scan.step(this.down, -count * this.sign) : scan.step(this.depth, count);
    const zoom = (factor) => () => this.#zoomBy(factor, scan.crosshair);
    const action = {
      ArrowUp: vertical(1),
      ArrowDown: vertical(-1),
      PageUp: vertical(10),
      PageDown: vertical(-10),
      ArrowLeft: () => scan.step(this.across, -1),
      ArrowRight: () => scan.step(this.across, 1),
      "+": zoom(1.4),
      "=": zoom(1.4),
      "-": zoom(1 / 1.4),
      Enter: () => this.on.pick(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}

export const distance = (a, b) => Math.hypot(...a.map((value, axis) => value - b[axis]));

function line(context, colour, x0, y0, x1, y1) {
  context.strokeStyle = colour;
  context.beginPath();
  context.moveTo(x0, y0);
  context.lineTo(x1, y1);
  context.stroke();
}

/** A dark rim keeps text readable over bone and soft tissue. */
function caption(context, text, x, y) {
  Object.assign(context, { strokeStyle: "#000", lineWidth: 3, lineJoin: "round" });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
  context.lineWidth = 1;
}
