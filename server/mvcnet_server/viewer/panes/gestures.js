// Turns the mouse and the keys in a pane into moves and marks.

import { isRepeat } from "../dom.js";
import { mark } from "../lesions.js";
import { changed, state } from "../state.js";
import { distance, flipped, rounded } from "../vectors.js";

// A shorter move is the slip of a hand that meant to click.
const LEAST_DRAG_PIXELS = 10;
const WHEEL_PIXELS_A_SLICE = 50;
let wheelPixels = 0;

/** The event handlers of a pane's canvas. */
export function gesturesOf(pane) {
  const once = (handle) => (event) => pane.shown && handle(pane, event);
  return {
    onpointerdown: once(press),
    // Pointer events do not count clicks. The mouse event that follows them does.
    onmousedown: (event) => pane.drag && changed(pane.drag, { isRepeat: isRepeat(event) }),
    onpointermove: once(move),
    onpointerleave: () => changed(state, { pointer: null }),
    onpointerup: once(release),
    onpointercancel: () => changed(pane, { drag: null }),
    onwheel: once(scroll),
    onkeydown: once(key),
  };
}

function press(pane, event) {
  if (event.button > 1) return;
  pane.canvas.setPointerCapture(event.pointerId);
  pane.scan.awaited = null;
  pane.drag = { start: pane.toPatient(event), isPan: event.shiftKey || event.button === 1, onlyMoves: event.altKey };
}

function move(pane, event) {
  const point = pane.toPatient(event);
  const { drag } = pane;
  if (drag?.isPan) pane.middle = pane.middle.map((value, axis) => value + drag.start[axis] - point[axis]);
  else if (drag) drag.end = distance(drag.start, point) * pane.scale > LEAST_DRAG_PIXELS ? point : null;
  changed(state, { pointer: { pane, offsetX: event.offsetX, offsetY: event.offsetY } });
}

function release(pane) {
  const { drag, scan } = pane;
  changed(pane, { drag: null });
  if (!drag || drag.isPan || (drag.isRepeat && !drag.end)) return;
  const center = drag.start.map((value, axis) => (value + (drag.end ?? drag.start)[axis]) / 2);
  scan.moveTo(center);
  if (drag.onlyMoves) return;
  const request = { center_lps_mm: rounded(center) };
  if (drag.end) mark(scan, { ...request, diameter_mm: Number(distance(drag.start, drag.end).toFixed(1)) });
  else if (state.model.outliner && scan.contains(center)) mark(scan, request);
}

function scroll(pane, event) {
  event.preventDefault();
  if (event.ctrlKey || event.metaKey) return pane.zoomBy(event.deltaY < 0 ? 1.2 : 1 / 1.2, pane.toPatient(event));
  wheelPixels += event.deltaMode ? Math.sign(event.deltaY) * WHEEL_PIXELS_A_SLICE : event.deltaY;
  if (Math.abs(wheelPixels) < WHEEL_PIXELS_A_SLICE) return;
  pane.scan.step(pane.axes.depth, -Math.sign(wheelPixels));
  wheelPixels = 0;
}

function key(pane, event) {
  const { scan, axes } = pane;
  const vertical = (count) => () =>
    event.shiftKey ? scan.step(axes.down, -count * axes.sign) : scan.step(axes.depth, count);
  const zoom = (factor) => () => pane.zoomBy(factor, scan.crosshair);
  const action = {
    ArrowUp: vertical(1),
    ArrowDown: vertical(-1),
    PageUp: vertical(10),
    PageDown: vertical(-10),
    ArrowLeft: () => scan.step(axes.across, -1),
    ArrowRight: () => scan.step(axes.across, 1),
    "+": zoom(1.4),
    "=": zoom(1.4),
    "-": zoom(1 / 1.4),
    Enter: () => markCrosshair(scan),
    Escape: () => changed(pane, { drag: null }),
  }[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

/** A model with no outliner needs a diameter, so the point goes into the form. */
function markCrosshair(scan) {
  const point = rounded(scan.crosshair);
  if (state.model.outliner) return mark(scan, { center_lps_mm: point });
  const frame = state.typed.frame === "center_ras_mm" ? "center_ras_mm" : "center_lps_mm";
  const center = (frame === "center_ras_mm" ? flipped(point) : point).join(", ");
  changed(state.typed, { isOpen: true, frame, center, error: "" });
  queueMicrotask(() => document.getElementById("diameter").select());
}
