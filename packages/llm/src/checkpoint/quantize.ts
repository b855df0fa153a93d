import { CodecError, encodeValues, storageOf } from "@plumbline/codecs";
import { BLOCK_FORMATS } from "@plumbline/vocab";
import { type BlockFormat, isQuantized } from "@plumbline/vocab/internal";
import { LlmError, problemOf, quote } from "../base/errors.js";
import { readGgufHeader } from "../formats/gguf/header.js";
import { ggufChunks } from "../formats/gguf/writer.js";
import { readValues, rowRuns, type Tensor, tensorBytes } from "../formats/tensor.js";
import type { Cache, CacheEntry, ModelFile, Session } from "../hub/files.js";

/** Small matrices whose errors cost much: token types, positions, routers, and the heads of embedders and rerankers. */
const KEPT = /^token_types\.|^position_embd|ffn_gate_inp|^cls\.|^dense_/;

/** An n-gram table is never loaded. */
const LEFT_IN_FILE = /\.ple_ngrams\./;

/** Raise it when the same weights would be encoded or named otherwise. */
const CACHE_VERSION = 1;
const VERSION_KEY = "plumbline.cache_version";

/** For rows that are no whole number of the wanted format's blocks. */
const FALLBACK = "q8_0";

export function parseQuant(text = "none"): BlockFormat | undefined {
  const name = text.toLowerCase();
  const format = BLOCK_FORMATS.find((each) => each === name);
  if (format || name === "none") return format;
  const problem = `quant is ${quote(text)}; expected none or one of ${BLOCK_FORMATS.join(", ")}.`;
  throw new LlmError("bad-option", problem, "use q8_0 for quality, or q4_0 for size.");
}

function encoded(source: Tensor, format: BlockFormat): Tensor {
  const weight = { ...source, format };
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(tensorBytes({ ...weight, rows: rowCount }));
    for (const [first, count] of rowRuns(source, firstRow, rowCount)) {
      const values = await readValues(source, first, count);
      try {
        bytes.set(encodeValues(format, values), tensorBytes({ ...weight, rows: first - firstRow }));
      } catch (cause) {
        if (!(cause instanceof CodecError)) throw cause;
        const problem = `${source.name} cannot be quantized to ${format}, counting from row ${first}. ${problemOf(cause)}`;
        throw new LlmError("corrupt-model", problem, "check the checkpoint, or load it with `quant: none`.", { cause });
      }
    }
    return bytes;
  }
  return { ...weight, read };
}

/** The float matrices, each encoded as it is read. The position table is small and sensitive, so it stays. */
export function quantized(tensors: readonly Tensor[], wanted: BlockFormat, { warn }: Pick<Session, "warn">): Tensor[] {
  const matrices = tensors.filter(
    ({ name, format, origin, rows }) =>
      rows > 1 && !isQuantized(origin ?? format) && !KEPT.test(name) && !LEFT_IN_FILE.test(name),
  );
  const fitting = ({ columns }: Tensor): BlockFormat | undefined =>
    ([wanted, FALLBACK] as const).find((format) => columns % storageOf(format).blockValues === 0);
  const misfits = matrices.filter((matrix) => fitting(matrix) !== wanted);
  if (misfits.length > 0) {
    const [first] = misfits;
    warn(
      `${misfits.length} of ${matrices.length} matrices do not fit ${wanted}'s blocks of ${storageOf(wanted).blockValues}: ` +
        `${first.name}, with rows of ${first.columns}, is ${fitting(first) ?? first.format} instead.`,
    );
  }
  return matrices.flatMap((matrix) => {
    const format = fitting(matrix);
    return format ? [encoded(matrix, format)] : [];
  });
}

/** `undefined` if some file cannot say whether it has changed. */
export function cacheEntryFor(model: string, files: readonly ModelFile[], format: BlockFormat): CacheEntry | undefined {
  if (files.some((file) => file.version === undefined)) return undefined;
  const version = JSON.stringify([CACHE_VERSION, ...files.map((file) => file.version)]);
  return { kind: "quantized", model, key: `${files[0].label} ${format}`, version };
}

export interface CachedTensors {
  readonly file: ModelFile;
  readonly tensors: readonly Tensor[];
}

/** The cached copy of these tensors. One that is damaged, or holds others, counts as none. */
export async function openCached(
  cache: Cache,
  entry: CacheEntry,
  expected: readonly Tensor[],
): Promise<CachedTensors | undefined> {
  const file = await cache.open(entry);
  if (!file) return undefined;
  const outline = (tensors: readonly Tensor[]): string =>
    tensors.map(({ name, format, rows, columns }) => `${name} ${format} ${rows} ${columns}`).join();
  try {
    const header = await readGgufHeader(file);
    const tensors = header.tensors();
    const isCurrent = header.metadata.number(VERSION_KEY) === CACHE_VERSION;
    if (isCurrent && outline(tensors) === outline(expected)) return { file, tensors };
  } catch (error) {
    if (!(error instanceof LlmError)) throw error;
  }
  await file.close?.();
  return undefined;
}

/** The format that a cached copy was made for. It is `undefined` for any other file. */
export async function formatOfCopy(file: ModelFile): Promise<string | undefined> {
  try {
    const header = await readGgufHeader(file);
    if (header.metadata.number(VERSION_KEY) !== CACHE_VERSION) return undefined;
    return header.tensors().find(({ format }) => format !== FALLBACK)?.format ?? FALLBACK;
  } catch (error) {
    if (error instanceof LlmError) return undefined;
    throw error;
  }
}

export function writeCached(
  cache: Cache,
  entry: CacheEntry,
  tensors: readonly Tensor[],
  onProgress: (loaded: number, total: number) => void,
): Promise<void> {
  const total = tensors.reduce((sum, tensor) => sum + tensorBytes(tensor), 0);
  return cache.write(
    entry,
    ggufChunks({ [VERSION_KEY]: CACHE_VERSION }, tensors, { onBytes: (loaded) => onProgress(loaded, total) }),
  );
}
