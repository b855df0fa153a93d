import { decodeValues } from "@plumbline/codecs";
import type { Weight } from "@plumbline/ir";
import type { ModelSource, StoredModel } from "../checkpoint/checkpoint.js";
import { findSource } from "../checkpoint/open.js";
import { containerOf } from "../formats/sniff.js";
import type { Tensor } from "../formats/tensor.js";
import { chooseEntries } from "../hub/choose.js";
import { corrupt, type Folder, type ModelFile, requireFile } from "../hub/files.js";
import { Resources, type SessionOptions } from "../hub/resources.js";
import { type Base, expectSameMatrix, targetsOf } from "./fit.js";
import { readGgufAdapter } from "./gguf.js";
import { PEFT_CONFIG, PEFT_WEIGHTS, readPeftAdapter } from "./peft.js";
import type { StoredAdapter } from "./stored.js";

export interface Matrix extends Pick<Weight, "format" | "rows" | "columns"> {
  readonly bytes: Uint8Array;
}

/** By the name of each node that it changes. It is kept in memory, so its files are never needed again. */
export type Adapter = ReadonlyMap<string, { readonly left: Matrix; readonly right: Matrix; readonly scale: number }>;

async function openStored(folder: Folder, entries: readonly string[], base: StoredModel): Promise<StoredAdapter> {
  const [entry = (folder.names?.includes(PEFT_CONFIG) ?? true) ? PEFT_CONFIG : chooseEntries(folder)[0]] = entries;
  const file = await requireFile(folder, entry === PEFT_CONFIG ? PEFT_WEIGHTS : entry, "which holds the adapter");
  return (await containerOf(file)) === "gguf" ? readGgufAdapter(file, base) : readPeftAdapter(folder, file, base);
}

async function held(tensor: Tensor, name: string, file: ModelFile): Promise<Matrix> {
  const { format, rows, columns } = tensor;
  const bytes = await tensor.read(0, rows);
  // Other requests' rows multiply this adapter's results by 0, so one that is not finite would spoil them too.
  if (decodeValues(format, bytes).every(Number.isFinite)) return { format, rows, columns, bytes };
  throw corrupt(file, `has a value that is not finite for ${name}.`);
}

/** Reads an adapter from PEFT's folder or from a GGUF. One that does not suit the model is refused from its header. */
export async function openAdapter(source: ModelSource, base: Base, options: SessionOptions): Promise<Adapter> {
  const resources = new Resources(options);
  try {
    const { keep = (download) => download(), ...location } = await findSource(source, resources);
    const folder = resources.adopt(location.folder);
    const stored = await openStored(folder, location.entries, base.stored);
    const targets = targetsOf(stored, base);
    await keep(() => resources.download(folder, { files: [stored.file], companions: [] }));
    const adapter = new Map();
    for (const [node, { name, left, right, scale, copy }] of targets) {
      resources.signal.throwIfAborted();
      if (copy) await expectSameMatrix(copy, node, base.read);
      adapter.set(node.name, {
        left: await held(left, name, stored.file),
        right: await held(right, name, stored.file),
        scale,
      });
    }
    return adapter;
  } finally {
    await resources.close();
  }
}

/** Whether two adapters, however they were named, do the same. */
export function isSameAdapter(a: Adapter, b: Adapter | undefined): boolean {
  const isSame = (x: Matrix, y: Matrix): boolean =>
    x.format === y.format && x.bytes.length === y.bytes.length && x.bytes.every((byte, at) => byte === y.bytes[at]);
  return (
    a.size === b?.size &&
    [...a].every(([node, { left, right, scale }]) => {
      const other = b.get(node);
      return scale === other?.scale && isSame(left, other.left) && isSame(right, other.right);
    })
  );
}
