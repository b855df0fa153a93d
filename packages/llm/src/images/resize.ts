// Antialiased resizing in 8 bits, which gives the very bytes that torchvision gives. A canvas or libvips would move a
// model's logits by tenths.
import type { Size } from "./image.js";
import type { Rgb } from "./rgb.js";

const sinc = (x: number): number => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));

/** Each gives the weight of a pixel at a distance below `radius`. */
const FILTERS = {
  bilinear: { radius: 1, weight: (x: number) => 1 - x },
  bicubic: {
    radius: 2,
    weight: (x: number) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2),
  },
  lanczos: { radius: 3, weight: (x: number) => sinc(x) * sinc(x / 3) },
};

export type Filter = keyof typeof FILTERS;

/** For each pixel of the result, the first one that it reads, and the weights from there on in fixed point. */
interface Taps {
  readonly firsts: readonly number[];
  readonly weights: readonly Int16Array[];
  readonly fractionBits: number;
}

const MOST_FRACTION_BITS = 22;

function tapsOf(from: number, to: number, filter: Filter): Taps {
  const { radius, weight } = FILTERS[filter];
  const scale = from / to;
  const stretch = Math.max(scale, 1);
  const firsts: number[] = [];
  let largest = 0;
  const exact = Array.from({ length: to }, (_, index) => {
    const centre = scale * (index + 0.5);
    const first = Math.max(Math.trunc(centre - radius * stretch + 0.5), 0);
    const length = Math.min(Math.trunc(centre + radius * stretch + 0.5), from) - first;
    const row = Array.from({ length }, (_, tap) => {
      const distance = Math.abs((tap + first - centre + 0.5) * (1 / stretch));
      return distance < radius ? weight(distance) : 0;
    });
    const total = row.reduce((sum, each) => sum + each, 0);
    for (const each of row) largest = Math.max(largest, each / total);
    firsts.push(first);
    return row.map((each) => each / total);
  });
  // As many as leave the largest weight within 16 bits.
  let fractionBits = 0;
  while (fractionBits < MOST_FRACTION_BITS && Math.round(largest * (2 << fractionBits)) < 2 ** 15) fractionBits++;
  const fixed = (value: number): number => Math.sign(value) * Math.round(Math.abs(value) * (1 << fractionBits));
  return { firsts, weights: exact.map((row) => Int16Array.from(row, fixed)), fractionBits };
}

function resizeRows({ width: given, height, data: source }: Rgb, width: number, filter: Filter): Rgb {
  const { firsts, weights, fractionBits } = tapsOf(given, width, filter);
  const half = 1 << (fractionBits - 1);
  const data = new Uint8ClampedArray(width * height * 3);
  for (let y = 0, to = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const taps = weights[x];
      let red = half;
      let green = half;
      let blue = half;
      for (let tap = 0, from = (y * given + firsts[x]) * 3; tap < taps.length; tap++, from += 3) {
        red += source[from] * taps[tap];
        green += source[from + 1] * taps[tap];
        blue += source[from + 2] * taps[tap];
      }
      data[to++] = red >> fractionBits;
      data[to++] = green >> fractionBits;
      data[to++] = blue >> fractionBits;
    }
  }
  return { width, height, data: new Uint8Array(data.buffer) };
}

function resizeColumns({ width, height: given, data: source }: Rgb, height: number, filter: Filter): Rgb {
  const { firsts, weights, fractionBits } = tapsOf(given, height, filter);
  const row = width * 3;
  const sums = new Int32Array(row);
  const data = new Uint8ClampedArray(row * height);
  for (let y = 0; y < height; y++) {
    sums.fill(1 << (fractionBits - 1));
    for (let tap = 0, from = firsts[y] * row; tap < weights[y].length; tap++, from += row) {
      const weight = weights[y][tap];
      for (let x = 0; x < row; x++) sums[x] += source[from + x] * weight;
    }
    for (let x = 0; x < row; x++) data[y * row + x] = sums[x] >> fractionBits;
  }
  return { width, height, data: new Uint8Array(data.buffer) };
}

/** Rows first: the result is rounded to bytes in between, so the order shows. */
export function resize(picture: Rgb, { width, height }: Size, filter: Filter): Rgb {
  const between = width === picture.width ? picture : resizeRows(picture, width, filter);
  return height === picture.height ? between : resizeColumns(between, height, filter);
}
