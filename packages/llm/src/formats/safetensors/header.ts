import type { WeightFormat } from "@plumbline/ir";
import { isObject } from "../../base/checks.js";
import { quote } from "../../base/errors.js";
import { corrupt, expectSize, MAX_HEADER_BYTES, type ModelFile } from "../../hub/files.js";
import { unsupported } from "../settings.js";
import { expectContainer } from "../sniff.js";
import { type Extent, expectApart, storedTensor, type Tensor, tensorBytes } from "../tensor.js";

const FORMATS = new Map<unknown, WeightFormat>([
  ["F32", "f32"],
  ["F16", "f16"],
  ["BF16", "bf16"],
]);

function isCounts(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((each) => Number.isSafeInteger(each) && each >= 0);
}

async function readEntries(file: ModelFile): Promise<{ entries: Record<string, unknown>; dataStart: number }> {
  await expectContainer(file, "safetensors");
  const length = Number(new DataView((await file.read(0, 8)).buffer).getBigUint64(0, true));
  if (length > MAX_HEADER_BYTES) {
    throw corrupt(file, `claims a header of ${length} bytes; the limit is ${MAX_HEADER_BYTES}.`);
  }
  expectSize(file, 8 + length);
  const text = new TextDecoder().decode(await file.read(8, length));
  try {
    return { entries: JSON.parse(text), dataStart: 8 + length };
  } catch (cause) {
    throw corrupt(file, "has a header that is not JSON.", cause);
  }
}

/** A tensor as its file's header gives it. */
export interface Entry extends Extent {
  readonly file: ModelFile;
  readonly dtype: unknown;
  readonly shape: readonly number[];
}

/** The tensors of a file under their stored names, less those that are `ignored`. */
export async function readSafetensors(file: ModelFile, ignored?: RegExp): Promise<Entry[]> {
  const { entries, dataStart } = await readEntries(file);
  const found: Entry[] = [];
  for (const [name, entry] of Object.entries(entries)) {
    if (name === "__metadata__") continue;
    const { dtype, shape, data_offsets: offsets } = isObject(entry) ? entry : ({} as Record<string, unknown>);
    if (!isCounts(shape) || !isCounts(offsets) || offsets.length !== 2) {
      throw corrupt(file, `gives tensor ${quote(name)} no valid shape and offsets.`);
    }
    expectSize(file, dataStart + offsets[1]);
    found.push({ file, name, dtype, shape, offset: dataStart + offsets[0], length: offsets[1] - offsets[0] });
  }
  expectApart(file, found);
  return found.filter(({ name }) => !ignored?.test(name));
}

export function valueCount(shape: readonly number[]): number {
  return shape.reduce((product, length) => product * length, 1);
}

export function expectLength({ file, name, length }: Entry, needed: number): void {
  if (length !== needed) throw corrupt(file, `gives tensor ${quote(name)} ${length} bytes; its shape needs ${needed}.`);
}

export function isFloat({ dtype }: Entry): boolean {
  return FORMATS.has(dtype);
}

export function floatTensor(entry: Entry): Tensor {
  const { file, name, dtype, shape, offset } = entry;
  const format = FORMATS.get(dtype);
  if (!format) {
    const expected = "F32, F16 or BF16, or codes that a quantization_config describes";
    const problem = `Tensor ${quote(name)} has the unsupported type ${quote(dtype)}; expected ${expected}.`;
    throw unsupported(problem, "use the model's float checkpoint, or a GGUF of it.");
  }
  const tensor = storedTensor(file, offset, name, format, shape);
  expectLength(entry, tensorBytes(tensor));
  return tensor;
}
