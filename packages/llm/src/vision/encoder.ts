import type { Engine, EngineOptions, Executor, WeightReader } from "@plumbline/executor";
import { untilAborted } from "@plumbline/vocab/internal";
import { LlmError } from "../base/errors.js";
import { inSlices } from "../base/slices.js";
import type { Tensor } from "../formats/tensor.js";
import type { Place } from "../models/parts/tower.js";
import { type Tile, tokensOf } from "../models/parts/vision.js";
import type { OpenTower } from "./open.js";
import { type Layout, layoutOf, writePatches } from "./patches.js";

export interface Encoded {
  readonly tile: Tile;
  /** No other rows of this model have it. */
  readonly key: string;
  readonly rows: Float32Array;
}

function areEqual(a: ArrayLike<number>, b: ArrayLike<number>): boolean {
  for (let index = 0; index < a.length; index++) if (a[index] !== b[index]) return false;
  return a.length === b.length;
}

/** By the pixels themselves, and not by a hash, so that two images can never be taken for each other. */
function areSame(a: Tile, b: Tile): boolean {
  return a === b || (a.width === b.width && areEqual(a.levels, b.levels) && areEqual(a.pixels, b.pixels));
}

/** Turns tiles into rows for the language model, one at a time, and remembers the latest. */
export class TileEncoder {
  /** Least recently used first. */
  readonly #encoded = new Set<Encoded>();
  #runs = 0;
  #engine: Engine | undefined;
  #layout: Layout | undefined;
  #turn: Promise<unknown> = Promise.resolve();

  constructor(
    readonly opened: OpenTower,
    private readonly executor: Executor,
    private readonly options: EngineOptions,
    /** How many tokens' rows to remember. */
    private readonly keptTokens: number,
  ) {}

  get memoryBytes(): number {
    return this.#engine?.memoryBytes ?? 0;
  }

  async encode(tile: Tile, signal?: AbortSignal): Promise<Encoded> {
    this.#check(tile);
    const known = this.#recall(tile);
    if (known) return known;
    // Work that has begun is finished, since another request may wait for the same tile.
    const encoded = this.#turn.then(() => {
      signal?.throwIfAborted();
      return this.#recall(tile) ?? this.#run(tile);
    });
    this.#turn = encoded.catch(() => {});
    return untilAborted(encoded, signal);
  }

  #check(tile: Tile): void {
    const { geometry } = this.opened;
    const { tokenPixels, tilePixels, sidePixels = Number.POSITIVE_INFINITY, mostTokens } = geometry;
    const fits = (side: number): boolean =>
      tilePixels ? side === tilePixels : side > 0 && side % tokenPixels === 0 && side <= sidePixels;
    if (fits(tile.width) && fits(tile.height) && tokensOf(tile, geometry) <= mostTokens) return;
    const takes = tilePixels ? `${tilePixels}×${tilePixels}` : `up to ${mostTokens} squares of ${tokenPixels}`;
    const problem = `The processor made an image of ${tile.width}×${tile.height} pixels; the vision tower takes ${takes}.`;
    throw new LlmError("corrupt-model", problem, "use the processor's settings that belong to these weights.");
  }

  #recall(tile: Tile): Encoded | undefined {
    const found = [...this.#encoded].findLast((each) => areSame(each.tile, tile));
    if (found && this.#encoded.delete(found)) this.#encoded.add(found);
    return found;
  }

  #remember(latest: Encoded): Encoded {
    let tokens = 0;
    for (const each of [...this.#encoded.add(latest)].reverse()) {
      tokens += tokensOf(each.tile, this.opened.geometry);
      if (tokens > this.keptTokens) this.#encoded.delete(each);
    }
    return latest;
  }

  async #engineFor(tokens: number): Promise<Engine> {
    const { tower, graph, tensors, file, config, geometry } = this.opened;
    if (this.#engine && tokens * config.merge ** 2 <= this.#engine.contextLength) return this.#engine;
    await this.#engine?.dispose();
    this.#engine = undefined;
    const roomy =
      tower.usualTokens && tower.usualTokens * 2 ** Math.max(0, Math.ceil(Math.log2(tokens / tower.usualTokens)));
    const planned = Math.min(roomy ?? tokens, geometry.mostTokens);
    const read: WeightReader = ({ name }, ...range) => (tensors.get(name) as Tensor).read(...range);
    await file?.download?.();
    // With `cpuExperts` given, a tower that the GPU has no room for goes to the CPU whole.
    this.#engine = await this.executor.load(graph, read, {
      ...this.options,
      context: planned * config.merge ** 2,
      cpuExperts: 0,
    });
    return this.#engine;
  }

  async #run(tile: Tile): Promise<Encoded> {
    const { opened } = this;
    const { config, graph, geometry } = opened;
    const tokens = tokensOf(tile, geometry);
    const engine = await this.#engineFor(tokens);
    const grid: Place = [Math.floor(tile.height / config.patch), Math.floor(tile.width / config.patch)];
    if (this.#layout?.grid.join() !== grid.join()) this.#layout = await layoutOf(grid, opened);
    const { places, patches, positions } = this.#layout;
    await inSlices(writePatches(tile, this.#layout, opened));
    const ropePositions = graph.nodes.some(({ op }) => op === "rope") ? places : undefined;
    const { width } = graph.nodes[graph.nodes.length - 1];
    const rows = new Float32Array(tokens * width);
    for await (const { position, values } of engine.evaluate(
      { patches, positions },
      { ropePositions, lendsFloats: true },
    )) {
      rows.set(values.tokens, position * width);
    }
    return this.#remember({ tile, key: `tile ${this.#runs++}`, rows });
  }
}
