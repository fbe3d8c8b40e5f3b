// Cuts a lesion's outline, which is polygons on the scan's own slices, with any pane's plane.
//
// Each slice's polygons give a signed distance. It is interpolated between slices, as the pixels
// are, and the line where it is zero is traced by marching squares.

import { dot, nearestIndex } from "../vectors.js";

const MOST_CELLS = 64;
const LEAST_CELL_MM = 0.25;
const cuts = new WeakMap();

/** The outline's line pieces in the plane at `position`, each a pair of points in LPS. */
export function cutOutline(polygons, stack, axes, position) {
  if (!cuts.has(polygons)) cuts.set(polygons, new Map());
  const known = cuts.get(polygons);
  const key = `${axes.depth} ${position}`;
  if (!known.has(key)) known.set(key, cut(polygons, stack, axes, position));
  return known.get(key);
}

function cut(polygons, stack, { across, down, depth }, position) {
  const [low, high] = boundsOf(polygons, stack);
  if (position < low[depth] || position > high[depth]) return [];
  const cell = Math.max(LEAST_CELL_MM, Math.max(high[across] - low[across], high[down] - low[down]) / MOST_CELLS);
  const along = (axis) =>
    Array.from({ length: Math.ceil((high[axis] - low[axis]) / cell) + 1 }, (_, index) => low[axis] + index * cell);
  const depthInside = signedDistance(polygons, stack);
  const samples = along(down).map((row) =>
    along(across).map((column) => {
      const point = low.with(depth, position).with(across, column).with(down, row);
      return { point, value: depthInside(point) };
    }),
  );
  return samples
    .slice(1)
    .flatMap((below, row) =>
      below
        .slice(1)
        .flatMap((corner, column) => piecesIn([samples[row][column], samples[row][column + 1], corner, below[column]])),
    );
}

/** The box around the polygons, widened to reach the slices on either side. */
function boundsOf(polygons, { normal_lps: normal, depths_mm: depths }) {
  const points = polygons.flat();
  const step = Math.max(...polygons.map(([first]) => stepAt(depths, nearestIndex(depths, dot(normal, first)))));
  const reach = (axis) => 1 + step * Math.abs(normal[axis]);
  const extreme = (pick, axis) => points.reduce((best, point) => pick(best, point[axis]), points[0][axis]);
  return [
    [0, 1, 2].map((axis) => extreme(Math.min, axis) - reach(axis)),
    [0, 1, 2].map((axis) => extreme(Math.max, axis) + reach(axis)),
  ];
}

const stepAt = (depths, index) =>
  Math.max((depths[index + 1] ?? -Infinity) - depths[index], depths[index] - (depths[index - 1] ?? Infinity));

/** Gives the function that says how far a point lies inside the outline. */
function signedDistance(polygons, { normal_lps: normal, depths_mm: depths }) {
  const steepest = normal.map(Math.abs).indexOf(Math.max(...normal.map(Math.abs)));
  const flat = (point) => point.toSpliced(steepest, 1);
  const bySlice = new Map();
  for (const polygon of polygons) {
    const index = nearestIndex(depths, dot(normal, polygon[0]));
    bySlice.set(index, [...(bySlice.get(index) ?? []), polygon.map(flat)]);
  }
  return (point) => {
    const depth = dot(normal, point);
    const before = Math.min(
      Math.max(
        depths.findLastIndex((each) => each <= depth),
        0,
      ),
      depths.length - 2,
    );
    const [near, far] = [before, before + 1].map((index) => {
      const onSlice = point.map((value, axis) => value + (depths[index] - depth) * normal[axis]);
      return bySlice.has(index) ? distanceInside(bySlice.get(index), flat(onSlice)) : null;
    });
    const step = depths[before + 1] - depths[before];
    const share = (depth - depths[before]) / step;
    if (near === null && far === null) return -step;
    // Past its last polygon, a lesion ends halfway to the next slice.
    if (far === null) return Math.min(near, (0.5 - share) * step);
    if (near === null) return Math.min(far, (share - 0.5) * step);
    return near + (far - near) * share;
  };
}

/** The distance to the nearest edge, negative outside. A polygon inside another is a hole. */
function distanceInside(polygons, [x, y]) {
  let leastSquared = Infinity;
  let isInside = false;
  for (const polygon of polygons) {
    for (let index = 1; index < polygon.length; index++) {
      const from = polygon[index - 1];
      const to = polygon[index];
      const [dx, dy, px, py] = [to[0] - from[0], to[1] - from[1], x - from[0], y - from[1]];
      const share = Math.min(Math.max((px * dx + py * dy) / (dx * dx + dy * dy || 1), 0), 1);
      leastSquared = Math.min(leastSquared, (px - share * dx) ** 2 + (py - share * dy) ** 2);
      if (from[1] > y !== to[1] > y && px < (py * dx) / dy) isInside = !isInside;
    }
  }
  return Math.sqrt(leastSquared) * (isInside ? 1 : -1);
}

function piecesIn(corners) {
  const crossings = corners.flatMap((from, index) => {
    const to = corners[(index + 1) % corners.length];
    if (from.value > 0 === to.value > 0) return [];
    const share = from.value / (from.value - to.value);
    return [from.point.map((value, axis) => value + (to.point[axis] - value) * share)];
  });
  return [crossings.slice(0, 2), crossings.slice(2)].filter((piece) => piece.length);
}
