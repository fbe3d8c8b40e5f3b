// Arithmetic on points, which are arrays of numbers.

export const dot = (a, b) => a.reduce((sum, value, axis) => sum + value * b[axis], 0);
export const distance = (a, b) => Math.hypot(...a.map((value, axis) => value - b[axis]));
export const rounded = (point) => point.map((value) => Number(value.toFixed(2)));

/** Turns RAS into LPS, and back. */
export const flipped = ([x, y, z]) => [-x, -y, z];

export function nearestIndex(values, wanted) {
  const isNearer = (value, best) => Math.abs(value - wanted) < Math.abs(values[best] - wanted);
  return values.reduce((best, value, index) => (isNearer(value, best) ? index : best), 0);
}
