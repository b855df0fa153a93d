import { readFileSync } from "node:fs";
import { golden } from "./goldens.js";

export interface Drawn {
  readonly width: number;
  readonly height: number;
  readonly data: Uint8Array;
}

/** The picture that goldens/images.py draws. */
export function drawn(width: number, height: number, channels = 3): Drawn {
  const data = Uint8Array.from({ length: width * height * channels }, (_, at) => {
    const [channel, x, y] = [at % channels, Math.floor(at / channels) % width, Math.floor(at / channels / width)];
    return x * (7 + 4 * channel) + y * (13 - 3 * channel) + ((Math.floor(x / 5) + Math.floor(y / 3)) % 2) * 90;
  });
  return { width, height, data };
}

export function imageFile(name: string): Buffer {
  return readFileSync(golden(`images/${name}`));
}

export const EXPECTED_IMAGES: {
  /** Upright and on white, by file. `rgb` is in base64. */
  readonly decoded: Record<string, { readonly width: number; readonly height: number; readonly rgb: string }>;
  readonly processed: readonly {
    readonly tower: object;
    readonly settings: Record<string, unknown>;
    readonly cases: readonly [width: number, height: number, tiles: string, sha256: string][];
  }[];
} = JSON.parse(String(imageFile("expected.json")));

/** The largest difference from what Pillow makes of the file, or infinity for another size. */
export function differenceFromPillow(
  name: string,
  { width, data }: { width: number; data: ArrayLike<number> },
): number {
  const expected = EXPECTED_IMAGES.decoded[name];
  const rgb = Buffer.from(expected.rgb, "base64");
  if (width !== expected.width || data.length !== rgb.length) return Number.POSITIVE_INFINITY;
  return rgb.reduce((most, byte, at) => Math.max(most, Math.abs(byte - data[at])), 0);
}

export interface VisionCase {
  /** Of the one message: text, the first image, text, the second, and text. */
  readonly parts: ({ type: "text"; text: string } | { type: "image"; image: Buffer })[];
  readonly files: Buffer[];
  /** transformers' answer. */
  readonly greedy: number[];
  readonly logprobs: number[];
  readonly text: string;
  /** Its tokens when the images change places. */
  readonly swapped: number[];
}

export function visionCase(model: string): VisionCase {
  const read = (name: string): Buffer => readFileSync(golden(`models/${model}/${name}`));
  const expected = JSON.parse(String(read("expected.json")));
  const parts = expected.messages[0].content.map((part: { image_url?: { url: string } }) =>
    part.image_url ? { type: "image", image: read(part.image_url.url) } : part,
  );
  return { ...expected, parts, files: [parts[1].image, parts[3].image], swapped: expected.greedy_with_images_swapped };
}
