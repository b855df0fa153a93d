// A model's way with images. Until the first comes, it has loaded no code and read no weight for them.
import type { Engine, EngineOptions, Executor } from "@plumbline/executor";
import type { EmbeddedRows, PromptOptions } from "@plumbline/executor/internal";
import { untilAborted } from "@plumbline/vocab/internal";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { type PlacedTile, type TowerGeometry, tokensOf } from "../models/parts/vision.js";
import type { TileEncoder } from "./encoder.js";

/** A prompt with images, as the engine takes it. */
export interface ImagePrompt {
  readonly tokens: readonly number[];
  /** Runs the tower, and gives the inputs for the prompt and for any number of `written` tokens after it. */
  encode(signal?: AbortSignal): Promise<(written: number) => PromptOptions>;
}

/** An image's tokens share a time, and have a row and a column each. Text goes on from the highest of those. */
function ropePositionsOf(
  length: number,
  tiles: readonly PlacedTile[],
  { tokenPixels }: TowerGeometry,
): (number | number[])[] {
  const places: (number | number[])[] = [];
  let next = 0;
  for (const { position, tile } of tiles) {
    while (places.length < position) places.push(next++);
    const [rows, columns] = [tile.height / tokenPixels, tile.width / tokenPixels];
    for (let index = 0; index < rows * columns; index++) {
      places.push([next, next + Math.floor(index / columns), next + (index % columns)]);
    }
    next += Math.max(rows, columns);
  }
  while (places.length < length) places.push(next++);
  return places;
}

export class Vision {
  #opening: Promise<TileEncoder> | undefined;
  #encoder: TileEncoder | undefined;

  /** `options` are the tower's own. */
  constructor(
    private readonly checkpoint: Checkpoint,
    private readonly executor: Executor,
    private readonly engine: Engine,
    private readonly options: EngineOptions,
  ) {}

  get memoryBytes(): number {
    return this.#encoder?.memoryBytes ?? 0;
  }

  /** It reads only headers, and refuses a model that takes no images. */
  async geometry(signal?: AbortSignal): Promise<TowerGeometry> {
    return (await this.#open(signal)).opened.geometry;
  }

  /** `tiles` are in the order of their positions. */
  async promptOf(given: readonly number[], tiles: readonly PlacedTile[], signal?: AbortSignal): Promise<ImagePrompt> {
    const encoder = await this.#open(signal);
    const { geometry, config } = encoder.opened;
    const { imageRows, layers } = this.checkpoint.config;
    const tokens = [...given];
    if (config.token !== undefined) {
      for (const { position, tile } of tiles) tokens.fill(config.token, position, position + tokensOf(tile, geometry));
    }
    const hasAxes = layers.some(({ rope }) => rope?.sections);
    return {
      tokens,
      async encode(signal) {
        const embeddings: EmbeddedRows[] = [];
        for (const { position, tile } of tiles) {
          const { key, rows } = await encoder.encode(tile, signal);
          embeddings.push({ position, rows, key, bidirectional: imageRows !== undefined });
        }
        return (written) => ({
          embeddings,
          ropePositions: hasAxes ? ropePositionsOf(tokens.length + written, tiles, geometry) : undefined,
        });
      },
    };
  }

  /** A failure, such as a lost connection, is not kept. */
  #open(signal?: AbortSignal): Promise<TileEncoder> {
    this.#opening ??= this.#openNow().catch((error) => {
      this.#opening = undefined;
      throw error;
    });
    return untilAborted(this.#opening, signal);
  }

  async #openNow(): Promise<TileEncoder> {
    const [{ openTower }, { TileEncoder }] = await Promise.all([import("./open.js"), import("./encoder.js")]);
    // Twice the context, so that a chat's images outlast those of a request that comes between its turns.
    const keptTokens = 2 * Math.max(this.engine.contextLength, this.options.cacheTokens ?? 0);
    this.#encoder = new TileEncoder(
      await openTower(this.checkpoint),
      this.executor,
      { ...this.options, cacheTokens: undefined },
      keptTokens,
    );
    return this.#encoder;
  }
}
