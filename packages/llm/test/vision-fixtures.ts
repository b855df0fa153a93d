import { readFileSync } from "node:fs";
import { Executor, type ExecutorOptions } from "@plumbline/executor";
import { expect, onTestFinished } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { buildModel } from "../src/checkpoint/build.js";
import type { PlacedTile, Tile } from "../src/models/parts/vision.js";
import { Vision } from "../src/vision/vision.js";
import { goldenBytes, opened, parseSafetensors } from "./checkpoint/fixtures.js";

/** A prompt with images, and transformers' logits for its last rows. */
export interface ImageCase {
  readonly ids: number[];
  readonly tiles: PlacedTile[];
  readonly logits: Float32Array;
}

/** Gemma 4's processor leaves pixels from 0 to 1, and the others' from −1 to 1. */
function levelsOf(model: string): Float32Array {
  return Float32Array.from({ length: 768 }, (_, i) =>
    model.startsWith("gemma4") ? (i % 256) / 255 : (i % 256) / 127.5 - 1,
  );
}

function tileOf(model: string, width: number, height: number, byte: (x: number, y: number, c: number) => number): Tile {
  const pixels = Uint8Array.from({ length: 3 * width * height }, (_, i) =>
    byte(Math.floor(i / 3) % width, Math.floor(i / 3 / width), i % 3),
  );
  return { width, height, pixels, levels: levelsOf(model) };
}

/** As `picture` in test/goldens/vision-models.py. */
export function drawnTile(model: string, number: number, width: number, height: number): Tile {
  return tileOf(model, width, height, (x, y, c) => (3 * x * x + 7 * y + x * y + 50 * c + 31 * number) % 256);
}

function numbersIn(path: string): Record<string, Float32Array> {
  const entries = Object.entries(parseSafetensors(goldenBytes(path))).map(([name, { dtype, bytes }]) => {
    const Numbers = { F32: Float32Array, I32: Int32Array, I64: BigInt64Array }[dtype] ?? Float32Array;
    return [name, Float32Array.from([...new Numbers(bytes.buffer as ArrayBuffer)], Number)];
  });
  return Object.fromEntries(entries);
}

/** The bytes that each processor's `pixel_values` stand for. */
const UNPATCHED: Record<string, (expected: Record<string, Float32Array>, image: number) => Tile> = {
  gemma3_vision: ({ pixel_values: values }, image) =>
    tileOf("gemma3", 48, 48, (x, y, c) => Math.round((values[((image * 3 + c) * 48 + y) * 48 + x] + 1) * 127.5)),
  gemma4_vision({ pixel_values: values, image_position_ids: places }, image) {
    const own = places.subarray(image * 1260, (image + 1) * 1260);
    const [columns, rows] = [0, 1].map((axis) => 1 + Math.max(...own.filter((_, i) => i % 2 === axis)));
    return tileOf("gemma4", 4 * columns, 4 * rows, (x, y, c) => {
      const patch = image * 630 + (y >> 2) * columns + (x >> 2);
      return Math.round(255 * values[patch * 48 + ((y % 4) * 4 + (x % 4)) * 3 + c]);
    });
  },
  qwen3_5_vision({ pixel_values: values, image_grid_thw: grids }, image) {
    const [rows, columns] = grids.subarray(3 * image + 1);
    return tileOf("qwen", 8 * columns, 8 * rows, (x, y, c) => {
      const token = (y >> 4) * (columns / 2) + (x >> 4);
      const patch = image * grids[1] * grids[2] + 4 * token + 2 * ((y >> 3) % 2) + ((x >> 3) % 2);
      return Math.round((values[patch * 384 + c * 128 + (y % 8) * 8 + (x % 8)] + 1) * 127.5);
    });
  },
};

export function imageCase(model: string): ImageCase {
  if (model in UNPATCHED) {
    const expected = numbersIn(`${model}/expected.safetensors`);
    const config = JSON.parse(goldenBytes(`${model}/config.json`).toString());
    const ids = [...expected.input_ids];
    const isImage = (at: number): boolean => ids[at] === (config.image_token_id ?? config.image_token_index);
    const starts = ids.flatMap((_, at) => (isImage(at) && !isImage(at - 1) ? at : []));
    const tiles = starts.map((position, image) => ({ position, tile: UNPATCHED[model](expected, image) }));
    return { ids, tiles, logits: expected.logits };
  }
  const { ids, tiles } = JSON.parse(readFileSync(golden(`models/${model}/expected-images.json`), "utf8"));
  return {
    ids,
    tiles: tiles.map(({ position, width, height }: Record<string, number>, number: number) => ({
      position,
      tile: drawnTile(model, number, width, height),
    })),
    logits: numbersIn(`${model}/expected-images.safetensors`).logits,
  };
}

/** A language model and its tower, beneath the processors and the chat. */
export async function seeing(source: string, options: ExecutorOptions, numerics: "exact" | "fast" = "exact") {
  const checkpoint = await opened(source);
  const executor = await Executor.create({ onNotice() {}, ...options });
  onTestFinished(() => executor.dispose());
  const { graph, context, vocabulary } = buildModel(checkpoint);
  const settings = { numerics, threads: 1, fallback: options.onFallback !== undefined };
  const engine = await executor.load(graph, checkpoint.read, { ...settings, context });
  const vision = new Vision(checkpoint, executor, engine, settings);
  async function inputsOf({ ids, tiles }: Pick<ImageCase, "ids" | "tiles">) {
    const prompt = await vision.promptOf(ids, tiles);
    return { tokens: prompt.tokens, inputs: (await prompt.encode())(0) };
  }
  return { engine, vision, vocabulary, inputsOf };
}
export type Seeing = Awaited<ReturnType<typeof seeing>>;

/** The largest difference from transformers' logits. Rows are read one by one where only the last few are known. */
export async function errorOf(
  { engine, vocabulary, inputsOf }: Seeing,
  { ids, tiles, logits }: ImageCase,
): Promise<number> {
  const rows = logits.length / vocabulary;
  const found: number[] = [];
  const lastOnly = rows < ids.length;
  for (let end = lastOnly ? ids.length - rows + 1 : rows; end <= ids.length; end++) {
    const { tokens, inputs } = await inputsOf({ ids: ids.slice(0, end), tiles });
    for await (const { values } of engine.evaluate(tokens, { ...inputs, lastOnly })) found.push(...values.logits);
  }
  expect(found.length).toBe(logits.length);
  return found.reduce((most, value, index) => Math.max(most, Math.abs(value - logits[index])), 0);
}
