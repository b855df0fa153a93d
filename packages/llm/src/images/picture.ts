// Checks an image as a caller gave it, and finds its size.
import { LlmError, quote } from "../base/errors.js";
import { copying, inSlices } from "../base/slices.js";
import { formatOf, type Header, Malformed } from "./header.js";
import type { ImageInput, Pixels, Size } from "./image.js";
import { MAX_FILE_BYTES, MAX_PIXELS, MAX_SIDE } from "./limits.js";

/** An image that is not decoded yet. Its size is that of the upright picture. */
export interface Picture extends Size {
  /** For messages, such as "Image 2". */
  readonly label: string;
  readonly source: Pixels | { readonly format: string; readonly header: Header; readonly bytes: Uint8Array };
}

const FORMATS = "PNG, JPEG, WebP or GIF";

export function damaged(label: string, format: string, cause?: unknown): LlmError {
  const problem = `${label} is a damaged ${format} file, or of a kind that cannot be decoded.`;
  return new LlmError("bad-image", problem, "save it again from a program that opens it.", { cause });
}

function checkSize(label: string, width: number, height: number): void {
  if (width === 0 || height === 0) {
    throw new LlmError("bad-image", `${label} is ${width} by ${height} pixels.`, "give one that has pixels.");
  }
  if (width * height <= MAX_PIXELS && Math.max(width, height) <= MAX_SIDE) return;
  const limit = `${MAX_PIXELS / 1e6} megapixels, and ${MAX_SIDE} pixels a side`;
  throw new LlmError("bad-image", `${label} is ${width} by ${height} pixels; the limit is ${limit}.`, "scale it down.");
}

/** By its tag, since an array from another realm, such as a test runner's or a frame's, is no instance of ours. */
function isOfType(value: unknown, ...types: string[]): boolean {
  return types.includes(Object.prototype.toString.call(value).slice("[object ".length, -1));
}

function openPixels(image: unknown, label: string): Picture {
  const { width, height, data } = Object(image) as Pixels;
  const isCount = (side: number): boolean => Number.isInteger(side) && side >= 0;
  if (!isCount(width) || !isCount(height) || !isOfType(data, "Uint8Array", "Uint8ClampedArray")) {
    const found = typeof image === "string" || image instanceof URL ? `the text ${quote(image)}` : "of another type";
    const problem = `${label} is ${found}; expected a file's bytes, a Blob, or pixels as { width, height, data }.`;
    throw new LlmError("bad-image", problem, "read or fetch the image yourself, and pass its bytes.");
  }
  checkSize(label, width, height);
  if (![1, 2, 3, 4].includes(data.length / (width * height))) {
    const problem = `${label} has ${data.length} bytes for ${width} by ${height} pixels.`;
    throw new LlmError("bad-image", problem, "give each pixel 4 bytes for RGBA, 3 for RGB or 1 for grey.");
  }
  return { label, width, height, source: { width, height, data } };
}

/** Bytes that are ours alone, so that what was checked is what gets decoded. */
async function ownBytes(file: Blob | Uint8Array, label: string, signal?: AbortSignal): Promise<Uint8Array> {
  const size = "size" in file ? file.size : file.length;
  if (size > MAX_FILE_BYTES) {
    const problem = `${label} has ${size} bytes; the limit is ${MAX_FILE_BYTES / 2 ** 20} MiB.`;
    throw new LlmError("bad-image", problem, "scale it down, or save it as JPEG.");
  }
  if (!("size" in file)) return inSlices(copying(file), signal);
  try {
    return new Uint8Array(await file.arrayBuffer());
  } catch (cause) {
    const problem = `${label} can no longer be read; it may have been moved, changed or removed.`;
    throw new LlmError("bad-image", problem, "choose the file again.", { cause });
  }
}

async function openFile(bytes: Uint8Array, label: string, signal?: AbortSignal): Promise<Picture> {
  const format = formatOf(bytes);
  if (!format?.read) {
    const found = format ? `in the ${format.name} format` : bytes.length === 0 ? "empty" : "in no known format";
    throw new LlmError("bad-image", `${label} is ${found}; expected ${FORMATS}.`, "save it as one of those.");
  }
  try {
    const header = await inSlices(
      format.read((width, height) => checkSize(label, width, height)),
      signal,
    );
    const [width, height] = header.orientation > 4 ? [header.height, header.width] : [header.width, header.height];
    return { label, width, height, source: { format: format.name, header, bytes } };
  } catch (error) {
    if (error instanceof Malformed) throw damaged(label, format.name);
    if (!(error instanceof RangeError)) throw error;
    const problem = `${label} is a ${format.name} file that is cut off after ${bytes.length} bytes.`;
    throw new LlmError("bad-image", problem, "copy or download it again.");
  }
}

export async function openPicture(image: ImageInput, label: string, signal?: AbortSignal): Promise<Picture> {
  const given = isOfType(image, "ArrayBuffer") ? new Uint8Array(image as ArrayBuffer) : image;
  if (!isOfType(given, "Uint8Array", "Blob", "File")) return openPixels(given, label);
  return openFile(await ownBytes(given as Uint8Array | Blob, label, signal), label, signal);
}
