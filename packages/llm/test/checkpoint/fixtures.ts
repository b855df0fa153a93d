import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { LlmError } from "../../src/base/errors.js";
import { buildModel } from "../../src/checkpoint/build.js";
import type { Checkpoint, ModelSource, OpenOptions } from "../../src/checkpoint/checkpoint.js";
import { openCheckpoint } from "../../src/checkpoint/open.js";
import { ropeOf } from "../../src/models/parts/rope.js";

export function scratch(): string {
  const folder = mkdtempSync(join(tmpdir(), "plumbline-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function saved(bytes: Uint8Array | string, name = "model.gguf"): string {
  const path = join(scratch(), name);
  writeFileSync(path, bytes);
  return path;
}

export function filesUnder(folder: string): string[] {
  const entries = readdirSync(folder, { recursive: true, withFileTypes: true });
  return entries.filter((entry) => !entry.isDirectory()).map((entry) => join(entry.parentPath, entry.name));
}

/** Gives the test caches of its own, and no way to the real Hub. */
export function isolate(): string {
  const home = scratch();
  const inherited = Object.keys(process.env).filter((name) => /^(HF_|HUGGING_?FACE_|(https?|no)_proxy$)/i.test(name));
  for (const name of inherited) vi.stubEnv(name, undefined);
  vi.stubEnv("OLLAMA_MODELS", join(home, "ollama"));
  vi.stubEnv("HF_HUB_OFFLINE", "1");
  vi.stubEnv("HF_HOME", join(home, "hf"));
  vi.stubEnv("PLUMBLINE_CACHE", join(home, "plumbline"));
  onTestFinished(() => void vi.unstubAllEnvs());
  return home;
}

export async function opened(source: ModelSource, options?: OpenOptions): Promise<Checkpoint> {
  const checkpoint = await openCheckpoint(source, options);
  onTestFinished(() => checkpoint.close());
  return checkpoint;
}

/** Every weight's bytes, after `prepare`. */
export async function contents(source: ModelSource, options?: OpenOptions): Promise<Record<string, string>> {
  const checkpoint = await opened(source, options);
  await checkpoint.prepare();
  const result: Record<string, string> = {};
  for (const weight of checkpoint.weights.values()) {
    result[weight.name] = Buffer.from(await checkpoint.read(weight, 0, weight.rows)).toString("base64");
  }
  return result;
}

/** The error that stops this model from loading, as `code: message`. */
export async function refusalOf(source: ModelSource, options?: OpenOptions): Promise<string> {
  try {
    const checkpoint = await opened(source, options);
    buildModel(checkpoint);
    await checkpoint.prepare();
  } catch (error) {
    if (!(error instanceof LlmError)) throw error;
    return `${error.code}: ${error.message}`;
  }
  return expect.unreachable("The model was accepted.");
}

export function ropeIn({ layers: [{ rope }] }: Checkpoint["config"]) {
  return rope && ropeOf(rope);
}

export function goldenBytes(path: string): Buffer<ArrayBuffer> {
  return readFileSync(golden(`models/${path}`));
}

/** A copy of a golden folder with changes to its config; `undefined` removes a field. */
export function edited(model: string, changes: Record<string, unknown> = {}): string {
  const folder = scratch();
  cpSync(golden(`models/${model}/model.safetensors`), join(folder, "model.safetensors"));
  const config = JSON.parse(goldenBytes(`${model}/config.json`).toString());
  writeFileSync(join(folder, "config.json"), JSON.stringify({ ...config, ...changes }));
  return folder;
}

export interface RawTensor {
  readonly dtype: string;
  readonly shape: number[];
  readonly bytes: Uint8Array;
}

export function parseSafetensors(file: Buffer): Record<string, RawTensor> {
  const start = 8 + Number(file.readBigUInt64LE());
  const { __metadata__, ...entries } = JSON.parse(file.subarray(8, start).toString());
  const tensors: Record<string, RawTensor> = {};
  for (const name of Object.keys(entries)) {
    const { dtype, shape, data_offsets: offsets } = entries[name];
    tensors[name] = { dtype, shape, bytes: new Uint8Array(file.subarray(start + offsets[0], start + offsets[1])) };
  }
  return tensors;
}

export function u32(value: number): Buffer {
  return Buffer.from(Uint32Array.of(value).buffer);
}

export function u64(value: number | bigint): Buffer {
  return Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
}

/** Its data always starts at an odd offset. */
export function safetensors(tensors: Record<string, RawTensor>): Buffer<ArrayBuffer> {
  let offset = 0;
  const entries = Object.entries(tensors).map(([name, { dtype, shape, bytes }]) => {
    offset += bytes.length;
    return [name, { dtype, shape, data_offsets: [offset - bytes.length, offset] }];
  });
  const json = JSON.stringify(Object.fromEntries(entries));
  const header = Buffer.from(json.length % 2 ? json : `${json} `);
  return Buffer.concat([u64(header.length), header, ...Object.values(tensors).map((tensor) => tensor.bytes)]);
}

type GgufValue = string | number | string[] | { float: number } | { raw: Buffer };

function string(text: string): Buffer {
  const bytes = Buffer.alloc(8 + Buffer.byteLength(text));
  bytes.writeUInt32LE(bytes.write(text, 8));
  return bytes;
}

function typed(value: GgufValue): Buffer[] {
  if (typeof value === "string") return [u32(8), string(value)];
  if (typeof value === "number") return [u32(4), u32(value)];
  if (Array.isArray(value)) return [u32(9), u32(8), u64(value.length), Buffer.concat(value.map(string))];
  return "raw" in value ? [value.raw] : [u32(6), Buffer.from(Float32Array.of(value.float).buffer)];
}

const SMALL_LLAMA = {
  "general.architecture": "llama",
  "llama.block_count": 1,
  "llama.context_length": 64,
  "llama.embedding_length": 16,
  "llama.attention.head_count": 2,
  "llama.attention.layer_norm_rms_epsilon": { float: 1e-5 },
};

export interface GgufTensor {
  readonly name: string;
  readonly type: number;
  readonly dimensions: number[];
  readonly bytes: Uint8Array;
}

/** A GGUF that shares no code with the writer under test. Its header is a small Llama's, with changes. */
export function gguf(changes: Record<string, GgufValue>, tensors: GgufTensor[] = [], version = 3): Buffer<ArrayBuffer> {
  const pairs = Object.entries<GgufValue>({ ...SMALL_LLAMA, ...changes });
  const alignment = Number(changes["general.alignment"]) || 32;
  const padded = (bytes: Uint8Array): Buffer => Buffer.concat([bytes], Math.ceil(bytes.length / alignment) * alignment);
  const parts = [Buffer.from("GGUF"), u32(version), u64(tensors.length), u64(pairs.length)];
  for (const [key, value] of pairs) parts.push(string(key), ...typed(value));
  let offset = 0;
  for (const { name, type, dimensions, bytes } of tensors) {
    parts.push(string(name), u32(dimensions.length), ...dimensions.map(u64), u32(type), u64(offset));
    offset += padded(bytes).length;
  }
  return Buffer.concat([padded(Buffer.concat(parts)), ...tensors.map((tensor) => padded(tensor.bytes))]);
}
