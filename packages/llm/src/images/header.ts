// What an image file's structure says, with no pixel decoded: its size, which way is up, and whether all of it is there.
import type { Work } from "../base/slices.js";

export interface Header {
  /** As stored, before any rotation. */
  readonly width: number;
  readonly height: number;
  /** EXIF's, from 1 to 8. */
  readonly orientation: number;
  readonly isCmyk?: boolean;
  /** The file in pieces, less its EXIF data: decoders disagree on the formats in which they obey that. */
  readonly pieces: readonly Uint8Array[];
}

type Reader = (bytes: Uint8Array, view: DataView, onSize: (width: number, height: number) => void) => Work<Header>;

/** A file whose structure makes no sense. One that merely ends early gives a `RangeError`, as `DataView` does. */
export class Malformed extends Error {}

const ORIENTATION_TAG = 0x112;
const UNKNOWN_TAG = Uint8Array.of(0x4a, 0x55, 0x4e, 0x4b);

function textAt(bytes: Uint8Array, at: number, length: number): string {
  return String.fromCharCode(...bytes.subarray(at, at + length));
}

function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

function expectBytes(bytes: Uint8Array, count: number): void {
  if (count > bytes.length) throw new RangeError();
}

/** Damaged EXIF data leaves the picture as it is stored, as in any viewer. */
function orientationIn(exif: Uint8Array): number {
  const tiff = textAt(exif, 0, 4) === "Exif" ? exif.subarray(6) : exif;
  const [view, isLittle] = [viewOf(tiff), tiff[0] === 0x49];
  const directory = tiff.length >= 8 ? view.getUint32(4, isLittle) : tiff.length;
  const entries = directory + 2 <= tiff.length ? view.getUint16(directory, isLittle) : 0;
  for (let entry = 0, at = directory + 2; entry < entries && at + 12 <= tiff.length; entry++, at += 12) {
    if (view.getUint16(at, isLittle) !== ORIENTATION_TAG) continue;
    const isLong = view.getUint16(at + 2, isLittle) === 4;
    const value = isLong ? view.getUint32(at + 8, isLittle) : view.getUint16(at + 8, isLittle);
    return value >= 1 && value <= 8 ? value : 1;
  }
  return 1;
}

/** The orientation in `exif`, and the file with the four letters at `tag` that announce it changed. */
function withoutExif(bytes: Uint8Array, tag: number, exif: Uint8Array): Pick<Header, "orientation" | "pieces"> {
  return { orientation: orientationIn(exif), pieces: [bytes.subarray(0, tag), UNKNOWN_TAG, bytes.subarray(tag + 4)] };
}

const readPng: Reader = function* (bytes, view, onSize) {
  const [width, height] = [view.getUint32(16), view.getUint32(20)];
  if (textAt(bytes, 12, 4) !== "IHDR") throw new Malformed();
  onSize(width, height);
  let header = { width, height, orientation: 1, pieces: [bytes] };
  for (let at = 8; ; yield) {
    const [type, end] = [textAt(bytes, at + 4, 4), at + 12 + view.getUint32(at)];
    expectBytes(bytes, end);
    if (type === "IEND") return header;
    if (type === "eXIf") {
      // A renamed chunk would fail its checksum.
      const pieces = [bytes.subarray(0, at), bytes.subarray(end)];
      header = { width, height, orientation: orientationIn(bytes.subarray(at + 8, end - 4)), pieces };
    }
    at = end;
  }
};

const JPEG = { exif: 0xe1, scan: 0xda, end: 0xd9, notFrames: [0xc4, 0xc8, 0xcc] };

const readJpeg: Reader = function* (bytes, view, onSize) {
  let frame: Pick<Header, "width" | "height" | "isCmyk"> | undefined;
  let turned: Pick<Header, "orientation" | "pieces"> | undefined;
  let at = 2;
  for (; view.getUint16(at) !== 0xff00 + JPEG.scan; yield) {
    const marker = bytes[at + 1];
    // Padding, which some cameras leave between segments.
    if (bytes[at] !== 0xff || marker === 0xff || marker === 0) {
      at++;
      continue;
    }
    const end = at + 2 + view.getUint16(at + 2);
    if (marker >> 4 === 0xc && !JPEG.notFrames.includes(marker)) {
      frame ??= { height: view.getUint16(at + 5), width: view.getUint16(at + 7), isCmyk: bytes[at + 9] === 4 };
      onSize(frame.width, frame.height);
    } else if (marker === JPEG.exif && textAt(bytes, at + 4, 4) === "Exif") {
      turned ??= withoutExif(bytes, at + 4, bytes.subarray(at + 4, end));
    }
    at = end;
  }
  if (!frame) throw new Malformed();
  // Compressed data never spells the end marker. Phones append more after it, such as a video.
  for (; bytes[at - 1] !== 0xff || bytes[at] !== JPEG.end; yield) {
    at = bytes.indexOf(JPEG.end, at + 1);
    if (at < 0) throw new RangeError();
  }
  return { orientation: 1, pieces: [bytes], ...frame, ...turned };
};

function webpSize(kind: string, view: DataView): number[] {
  if (kind === "VP8X") return [24, 27].map((at) => (view.getUint32(at, true) & 0xffffff) + 1);
  if (kind === "VP8L") return [0, 14].map((shift) => ((view.getUint32(21, true) >>> shift) & 0x3fff) + 1);
  if (kind === "VP8 ") return [26, 28].map((at) => view.getUint16(at, true) & 0x3fff);
  throw new Malformed();
}

const readWebp: Reader = function* (bytes, view, onSize) {
  expectBytes(bytes, 16);
  const [width, height] = webpSize(textAt(bytes, 12, 4), view);
  onSize(width, height);
  const length = 8 + view.getUint32(4, true);
  expectBytes(bytes, length);
  for (let at = 12; at + 8 <= length; yield) {
    const end = at + 8 + view.getUint32(at + 4, true);
    if (textAt(bytes, at, 4) === "EXIF")
      return { width, height, ...withoutExif(bytes, at, bytes.subarray(at + 8, end)) };
    at = end + (end % 2);
  }
  return { width, height, orientation: 1, pieces: [bytes] };
};

const GIF = { extension: 0x21, frame: 0x2c };

const readGif: Reader = function* (bytes, view, onSize) {
  const word = (at: number): number => view.getUint16(at, true);
  const paletteBytes = (flags: number): number => (flags & 0x80 ? 6 << (flags & 7) : 0);
  let header: Header | undefined;
  // Many writers leave out the end marker.
  for (let at = 13 + paletteBytes(view.getUint8(10)); !(header && at === bytes.length); at++) {
    const kind = view.getUint8(at);
    if (kind === GIF.frame && !header) {
      // Decoders widen the canvas for a first frame that overhangs it.
      const [width, height] = [0, 2].map((axis) => Math.max(word(6 + axis), word(at + 1 + axis) + word(at + 5 + axis)));
      onSize(width, height);
      header = { width, height, orientation: 1, pieces: [bytes] };
    }
    if (kind !== GIF.frame && kind !== GIF.extension) break;
    at += kind === GIF.frame ? 11 + paletteBytes(view.getUint8(at + 9)) : 2;
    for (; view.getUint8(at) > 0; yield) at += bytes[at] + 1;
    yield;
  }
  if (!header) throw new Malformed();
  return header;
};

/** Each is known by its first bytes. Those with no reader are named when they are refused. */
const FORMATS: readonly (readonly [name: string, start: RegExp, read?: Reader])[] = [
  ["PNG", /^\x89PNG/, readPng],
  ["JPEG", /^\xff\xd8\xff/, readJpeg],
  ["WebP", /^RIFF.{4}WEBP/s, readWebp],
  ["GIF", /^GIF8[79]a/, readGif],
  ["AVIF", /^.{4}ftypavi/s],
  ["HEIC", /^.{4}ftyp(he[iv]|m[is]f1)/s],
  ["TIFF", /^(II\*\0|MM\0\*)/],
  ["BMP", /^BM/],
  ["PDF", /^%PDF/],
  ["SVG", /<svg/],
];

export interface Format {
  readonly name: string;
  /** `onSize` hears the size as soon as it is known, so that a huge picture is refused as that, even if it is cut off. */
  readonly read?: (onSize: (width: number, height: number) => void) => Work<Header>;
}

export function formatOf(bytes: Uint8Array): Format | undefined {
  const start = textAt(bytes, 0, 256);
  const [name, , read] = FORMATS.find(([, pattern]) => pattern.test(start)) ?? [];
  return name === undefined ? undefined : { name, read: read && ((onSize) => read(bytes, viewOf(bytes), onSize)) };
}
