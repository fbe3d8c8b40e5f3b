// Paints a pane's canvas: the slice, and over it the crosshair, the lesions and the scale.

import { centerOf, diameterOf } from "../lesions.js";
import { NO_IMAGE } from "../scan.js";
import { distance } from "../vectors.js";
import { cutOutline } from "./outline.js";

/** The level and width of each window, in HU. */
export const WINDOWS = { Lung: [-600, 1500], "Soft tissue": [40, 400], Bone: [400, 1800] };
const [SELECTED, OTHER, CROSSHAIR, TEXT] = ["#ffd84d", "#c9a7ff", "#58b6ff70", "#dfe5ec"];
const STRIPES = [
  [120, 40, 40],
  [50, 20, 20],
];

/** Turns a slice's HU into a picture, with red stripes where there is no image. */
export function windowed(hu, [columns, rows], windowName) {
  const [level, width] = WINDOWS[windowName];
  const picture = new ImageData(columns, rows);
  const { data } = picture;
  for (let index = 0; index < hu.length; index++) {
    const at = 4 * index;
    data[at] = data[at + 1] = data[at + 2] = ((hu[index] - level + width / 2) * 255) / width;
    data[at + 3] = 255;
    if (hu[index] === NO_IMAGE) data.set(STRIPES[(((index % columns) + Math.floor(index / columns)) >> 3) & 1], at);
  }
  const canvas = new OffscreenCanvas(columns, rows);
  canvas.getContext("2d").putImageData(picture, 0, 0);
  return canvas;
}

export function paint(pane) {
  const { canvas, shown, scan } = pane;
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  if (!shown) return;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const pixel = scan.geometry.pixel_mm * pane.scale;
  const [left, top] = pane.toScreen(pane.corner);
  context.drawImage(shown.picture, left - pixel / 2, top - pixel / 2, ...pane.size.map((count) => count * pixel));
  context.font = "12px system-ui, sans-serif";
  paintCrosshair(context, pane, width, height);
  for (const lesion of scan.lesions) if (!lesion.isMiss) paintLesion(context, pane, lesion);
  paintDrag(context, pane);
  paintScale(context, pane, width, height);
}

function paintCrosshair(context, pane, width, height) {
  const { crosshair, selected } = pane.scan;
  const [x, y] = pane.toScreen(crosshair);
  const gap = Math.max(14, (((selected && diameterOf(selected)) || 0) / 2 + 6) * pane.scale);
  lines(context, CROSSHAIR, [
    [
      [0, y],
      [x - gap, y],
    ],
    [
      [x + gap, y],
      [width, y],
    ],
    [
      [x, 0],
      [x, y - gap],
    ],
    [
      [x, y + gap],
      [x, height],
    ],
  ]);
}

/** A lesion shows as its outline, or where it has none as the section of a ball. */
function paintLesion(context, pane, lesion) {
  const center = centerOf(lesion);
  if (!center) return;
  const colour = lesion === pane.scan.selected ? SELECTED : OTHER;
  const polygons = lesion.result?.outline;
  const inPatient = polygons?.length
    ? cutOutline(polygons, pane.scan.geometry.stack, pane.axes, pane.position)
    : circle(pane, center, diameterOf(lesion) ?? 6);
  const pieces = inPatient.map((piece) => piece.map((point) => pane.toScreen(point)));
  if (!pieces.length) return;
  lines(context, colour, pieces, 1.5);
  const points = pieces.flat();
  caption(
    context,
    colour,
    lesion.number,
    Math.max(...points.map(([x]) => x)) + 2,
    Math.min(...points.map(([, y]) => y)),
  );
}

function circle({ axes: { across, down, depth }, position }, center, diameterMm) {
  const radius = Math.sqrt((diameterMm / 2) ** 2 - (center[depth] - position) ** 2);
  const sides = radius > 0 ? 48 : 0;
  const corner = (index) => {
    const angle = (2 * Math.PI * index) / sides;
    return center
      .with(across, center[across] + radius * Math.cos(angle))
      .with(down, center[down] + radius * Math.sin(angle));
  };
  return Array.from({ length: sides }, (_, index) => [corner(index), corner(index + 1)]);
}

function paintDrag(context, pane) {
  const { start, end } = pane.drag ?? {};
  if (!end) return;
  const [x, y] = pane.toScreen(end);
  lines(context, SELECTED, [[pane.toScreen(start), [x, y]]]);
  caption(context, SELECTED, `${distance(start, end).toFixed(1)} mm`, x + 10, y - 6);
}

function paintScale(context, pane, width, height) {
  const barMm = pane.zoom > 2 ? 10 : 50;
  lines(context, TEXT, [
    [
      [8, height - 10],
      [8 + barMm * pane.scale, height - 10],
    ],
  ]);
  caption(context, TEXT, `${barMm} mm`, 8, height - 16);
  Object.assign(context, { textAlign: "center", font: "bold 14px system-ui, sans-serif" });
  const places = [
    [12, height / 2 - 6],
    [width - 12, height / 2 - 6],
    [width / 2 + 10, 18],
    [width / 2 + 10, height - 8],
  ];
  places.forEach((place, side) => caption(context, "#58b6ff", pane.axes.letters[side], ...place));
}

function lines(context, strokeStyle, pieces, lineWidth = 1) {
  Object.assign(context, { strokeStyle, lineWidth, lineCap: "round" });
  context.beginPath();
  for (const [from, to] of pieces) {
    context.moveTo(...from);
    context.lineTo(...to);
  }
  context.stroke();
}

/** A dark rim keeps text readable over bone and soft tissue. */
function caption(context, fillStyle, text, x, y) {
  Object.assign(context, { fillStyle, strokeStyle: "#000", lineWidth: 3, lineJoin: "round" });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}
