export interface Size {
  readonly width: number;
  readonly height: number;
}

/** Decoded pixels, row after row, such as a canvas's `ImageData`. */
export interface Pixels {
  readonly width: number;
  readonly height: number;
  /** For each pixel, 4 bytes for RGBA, 3 for RGB, 2 for grey and alpha, or 1 for grey. */
  readonly data: Uint8Array | Uint8ClampedArray;
}

/** A PNG, JPEG, WebP or GIF file, as its bytes or a `Blob`, or pixels. */
export type ImageInput = Uint8Array | ArrayBuffer | Blob | Pixels;
