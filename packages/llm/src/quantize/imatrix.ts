// Reads the importance matrices that `llama-imatrix` writes: as a GGUF, or in its older format.
import type { Weight } from "@plumbline/ir";
import { LlmError, quote } from "../base/errors.js";
import { readGgufHeader } from "../formats/gguf/header.js";
import { readValues } from "../formats/tensor.js";
import type { ModelFile } from "../hub/files.js";
import { floored, type Importance } from "./calibrate.js";

const SUMS = ".in_sum2";
const FIX = "give a file that `llama-imatrix` made from this model.";

/** By matrix, the sums of squares of its inputs: a row of them, or a row for each expert. */
type Sums = Map<string, Float32Array>;

function refusal(problem: string): LlmError {
  return new LlmError("bad-option", `The importance matrix ${problem}`, FIX);
}

async function fromGguf(bytes: Uint8Array): Promise<Sums> {
  const read = async (offset: number, length: number): Promise<Uint8Array> =>
    new Uint8Array(bytes.subarray(offset, offset + length));
  const file: ModelFile = { label: "the importance matrix", size: bytes.length, read };
  const header = await readGgufHeader(file);
  if (header.metadata.string("general.type") !== "imatrix") throw refusal("is some other kind of GGUF.");
  const sums: Sums = new Map();
  for (const tensor of header.tensors().filter(({ name }) => name.endsWith(SUMS))) {
    sums.set(tensor.name.slice(0, -SUMS.length), await readValues(tensor, 0, tensor.rows));
  }
  return sums;
}

/** A count of entries, each with a name, a count of calls and its values. What follows them only says how it was made. */
function fromDat(bytes: Uint8Array): Sums {
  let at = 0;
  const take = (length: number): ArrayBuffer => {
    if (at + length > bytes.length) throw refusal("is cut short, or is not one.");
    at += length;
    return new Uint8Array(bytes.subarray(at - length, at)).buffer;
  };
  const count = (): number => new Uint32Array(take(4))[0];
  const sums: Sums = new Map();
  for (let left = count(); left > 0; left--) {
    const name = new TextDecoder().decode(take(count()));
    count();
    sums.set(name, new Float32Array(take(4 * count())));
  }
  return sums;
}

/** The importance of the columns of those `matrices` that the file knows. A matrix of experts has a row for each. */
export async function readImatrix(
  bytes: Uint8Array,
  matrices: readonly Weight[],
  onNotice: (notice: string) => void,
): Promise<Importance> {
  const isGguf = String.fromCharCode(...bytes.subarray(0, 4)) === "GGUF";
  const sums = isGguf ? await fromGguf(bytes) : fromDat(bytes);
  const importance = new Map<string, Float32Array>();
  for (const { name, rows, columns } of matrices) {
    const own = sums.get(name);
    if (!own) continue;
    const experts = own.length / columns;
    if (!Number.isInteger(experts) || rows % experts !== 0) {
      throw refusal(`has ${own.length} values for ${name}, whose rows have ${columns}.`);
    }
    if (!own.every((sum) => sum >= 0 && sum < Infinity))
      throw refusal(`has a value for ${name} that is negative or not finite.`);
    for (let start = 0; start < own.length; start += columns)
      own.set(floored(own.subarray(start, start + columns)), start);
    importance.set(name, own);
  }
  if (importance.size === 0) throw refusal("names no matrix of this model.");
  // `llama-imatrix` leaves out the token table, and the head unless it is asked.
  const [first, ...more] = matrices.filter(({ name }) => name.startsWith("blk.") && !importance.has(name));
  const lacking = more.length > 0 ? ` and ${more.length} more` : "";
  if (first)
    onNotice(`The importance matrix has nothing for ${quote(first.name)}${lacking}, where all columns count the same.`);
  return importance;
}
