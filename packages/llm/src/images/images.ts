import { untilAborted } from "@plumbline/vocab/internal";
import { LlmError } from "../base/errors.js";
import { inSlices, type Work } from "../base/slices.js";
import { type Tile, type TowerGeometry, tokensOf } from "../models/parts/vision.js";
import { cutPicture } from "./decode.js";
import type { ImageInput } from "./image.js";
import { MAX_IMAGES } from "./limits.js";
import { openPicture, type Picture } from "./picture.js";
import type { Layout } from "./processors.js";
import type { Processor } from "./read-processor.js";

/** An image whose place in a prompt is known, from its header alone. */
export interface OpenImage {
  /** What goes before each tile, and after the last. */
  readonly texts: readonly string[];
  /** How many tokens each tile takes. */
  readonly lengths: readonly number[];
  tiles(signal?: AbortSignal): Promise<readonly Tile[]>;
}

interface Kept {
  readonly file: Uint8Array;
  readonly tiles: readonly Tile[];
  readonly bytes: number;
}

/** Of files and their tiles, so that a chat's photos are not decoded again at each turn. */
const KEPT_BYTES = 128 * 2 ** 20;
const KEPT_FILES = 256;
const COMPARED_BYTES = 2 ** 16;

function* areEqual(first: Uint8Array, second: Uint8Array): Work<boolean> {
  for (let start = 0; start < first.length; start += COMPARED_BYTES) {
    const end = Math.min(start + COMPARED_BYTES, first.length);
    for (let at = start; at < end; at++) if (first[at] !== second[at]) return false;
    yield;
  }
  return true;
}

/** Makes tiles of images, for one model. */
export class Images {
  /** The one used longest ago is first. */
  readonly #kept = new Set<Kept>();

  constructor(
    readonly processor: Processor,
    private readonly tower: TowerGeometry,
  ) {}

  /** Checks a chat's images, and decodes none. */
  async open(images: readonly ImageInput[], signal?: AbortSignal): Promise<OpenImage[]> {
    if (images.length > MAX_IMAGES) {
      const problem = `The chat has ${images.length} images; the limit is ${MAX_IMAGES}.`;
      throw new LlmError("bad-prompt", problem, "leave some out.");
    }
    const opened: OpenImage[] = [];
    for (const image of images) {
      const label = images.length > 1 ? `Image ${opened.length + 1} of ${images.length}` : "The image";
      const picture = await openPicture(image, label, signal);
      const layout = this.processor.layOut(picture);
      opened.push({
        texts: layout.texts,
        lengths: layout.tiles.map((tile) => tokensOf(tile, this.tower)),
        tiles: (signal) => untilAborted(this.#tiles(picture, layout, signal), signal),
      });
    }
    return opened;
  }

  async #cut(picture: Picture, { sizes, square }: Layout, signal?: AbortSignal): Promise<Tile[]> {
    const { filter, levels } = this.processor;
    const tiles = await cutPicture(picture, { filter, sizes, square }, signal);
    return tiles.map(({ width, height, data }) => ({ width, height, pixels: data, levels }));
  }

  async #tiles(picture: Picture, layout: Layout, signal?: AbortSignal): Promise<readonly Tile[]> {
    if (!("bytes" in picture.source)) return this.#cut(picture, layout, signal);
    const file = picture.source.bytes;
    for (const kept of [...this.#kept]) {
      if (kept.file.length !== file.length || !(await inSlices(areEqual(kept.file, file), signal))) continue;
      this.#keep(kept);
      return kept.tiles;
    }
    const tiles = await this.#cut(picture, layout, signal);
    this.#keep({ file, tiles, bytes: tiles.reduce((sum, { pixels }) => sum + pixels.length, file.length) });
    return tiles;
  }

  #keep(newest: Kept): void {
    if (newest.bytes > KEPT_BYTES) return;
    this.#kept.delete(newest);
    this.#kept.add(newest);
    let bytes = [...this.#kept].reduce((sum, each) => sum + each.bytes, 0);
    for (const oldest of this.#kept) {
      if (bytes <= KEPT_BYTES && this.#kept.size <= KEPT_FILES) break;
      this.#kept.delete(oldest);
      bytes -= oldest.bytes;
    }
  }
}
