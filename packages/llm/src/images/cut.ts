// All the work on a picture's pixels. It runs in a worker.
import type { Pixels, Size } from "./image.js";
import { type Filter, resize } from "./resize.js";
import { type Rgb, squaresOf, toRgb, upright } from "./rgb.js";

/** How a processor makes tiles of an upright picture. */
export interface Cut {
  readonly filter: Filter;
  /** The picture is resized to each in turn. */
  readonly sizes: readonly Size[];
  /** If given, the result is cut into squares of this side, and the whole of it at that size follows them. */
  readonly square?: number;
}

export interface Job extends Cut {
  /** A browser's worker is given the file. */
  readonly stored: Pixels | Blob;
  readonly expected: Size;
  readonly isCmyk?: boolean;
  readonly orientation: number;
}

/** Safari on a phone allows no canvas of more than 16 megapixels, so a photo is read a block at a time. */
const BLOCK = 2048;

async function decodeInBrowser(file: Blob): Promise<Rgb> {
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none", premultiplyAlpha: "none" });
  const { width, height } = bitmap;
  const canvas = new OffscreenCanvas(Math.min(width, BLOCK), Math.min(height, BLOCK));
  const context = canvas.getContext("2d", { willReadFrequently: true }) as OffscreenCanvasRenderingContext2D;
  const data = new Uint8Array(width * height * 3);
  context.fillStyle = "white";
  for (let top = 0; top < height; top += BLOCK) {
    for (let left = 0; left < width; left += BLOCK) {
      const [columns, rows] = [Math.min(BLOCK, width - left), Math.min(BLOCK, height - top)];
      context.fillRect(0, 0, columns, rows);
      context.drawImage(bitmap, left, top, columns, rows, 0, 0, columns, rows);
      const block = toRgb(context.getImageData(0, 0, columns, rows)).data;
      for (let y = 0; y < rows; y++) {
        data.set(block.subarray(y * columns * 3, (y + 1) * columns * 3), ((top + y) * width + left) * 3);
      }
    }
  }
  bitmap.close();
  return { width, height, data };
}

/** `undefined` if the file does not decode to what its header says. */
export async function cut(job: Job): Promise<Rgb[] | undefined> {
  const { stored, expected, filter, sizes, square } = job;
  const rgb = "data" in stored ? toRgb(stored, job.isCmyk) : await decodeInBrowser(stored).catch(() => undefined);
  if (rgb?.width !== expected.width || rgb.height !== expected.height) return undefined;
  const whole = sizes.reduce((picture: Rgb, size) => resize(picture, size, filter), upright(rgb, job.orientation));
  return square ? [...squaresOf(whole, square), resize(whole, { width: square, height: square }, filter)] : [whole];
}
