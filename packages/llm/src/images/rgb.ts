import type { Pixels, Size } from "./image.js";

/** Three bytes a pixel. */
export interface Rgb extends Size {
  readonly data: Uint8Array;
}

/** Rounds `value / 255` to the nearest whole number. */
function over255(value: number): number {
  return (value + 128 + ((value + 128) >> 8)) >> 8;
}

/** As transformers does it: what is transparent shows white, and ink is converted with no colour profile. */
export function toRgb({ width, height, data: given }: Pixels, isCmyk = false): Rgb {
  const channels = given.length / (width * height);
  if (channels === 3) return { width, height, data: new Uint8Array(given.buffer, given.byteOffset, given.length) };
  const data = new Uint8Array(width * height * 3);
  const step = channels < 3 ? 0 : 1;
  for (let from = 0, to = 0; to < data.length; from += channels) {
    const last = channels === 1 ? 255 : given[from + channels - 1];
    for (let channel = 0; channel < 3; channel++) {
      const value = given[from + channel * step];
      data[to++] = isCmyk ? 255 - last - over255(value * (255 - last)) : 255 - over255((255 - value) * last);
    }
  }
  return { width, height, data };
}

/** Turns and mirrors a picture as its EXIF orientation says. */
export function upright(stored: Rgb, orientation: number): Rgb {
  if (orientation === 1) return stored;
  const row = stored.width * 3;
  // The steps through the stored picture along its rows and down its columns, each from the side that it starts at.
  const along = [2, 3, 7, 8].includes(orientation) ? -3 : 3;
  const down = [3, 4, 6, 7].includes(orientation) ? -row : row;
  const start = (along < 0 ? row - 3 : 0) + (down < 0 ? stored.data.length - row : 0);
  const [width, height, stepX, stepY] =
    orientation > 4 ? [stored.height, stored.width, down, along] : [stored.width, stored.height, along, down];
  const [source, data] = [stored.data, new Uint8Array(stored.data.length)];
  for (let y = 0, to = 0; y < height; y++) {
    for (let x = 0, from = start + y * stepY; x < width; x++, from += stepX) {
      data[to++] = source[from];
      data[to++] = source[from + 1];
      data[to++] = source[from + 2];
    }
  }
  return { width, height, data };
}

/** Squares of this side, row after row. */
export function squaresOf({ width, height, data }: Rgb, side: number): Rgb[] {
  const squares: Rgb[] = [];
  for (let top = 0; top < height; top += side) {
    for (let left = 0; left < width; left += side) {
      const square = new Uint8Array(side * side * 3);
      for (let y = 0; y < side; y++) {
        const from = ((top + y) * width + left) * 3;
        square.set(data.subarray(from, from + side * 3), y * side * 3);
      }
      squares.push({ width: side, height: side, data: square });
    }
  }
  return squares;
}
