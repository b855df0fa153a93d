// How a kernel reaches a format's codebook.
import { type BufferRef, type Program, type Weight, wgsl } from "@plumbline/ir";
import { elementBytes } from "@plumbline/ir/internal";
import { ceilDiv, roundUp, times } from "../../base/counting.js";
import { type Codebook, codebookFor } from "../codebook.js";
import type { Io } from "../site.js";
import { ifBelow, lanesOf, type U32, wordAt } from "./arithmetic.js";
import type { Job, Projection } from "./projection.js";

const { min, vec2u } = wgsl;

/** Loads the words of a codebook's entry. */
export type Entries = (code: U32) => U32[];

/** As WebGPU counts it against its limit. */
export function workgroupBytesOf({ buffers }: Program): number {
  const own = buffers.filter(({ access }) => access === "workgroup");
  return own.reduce((sum, { element, length = 0 }) => sum + roundUp(length * elementBytes(element), 16), 0);
}

/** Reads a weight's codebook, if it has one, where it is stored. */
export function storedEntries(io: Io, weight: Weight): Entries | undefined {
  const codebook = codebookFor(weight);
  if (!codebook) return undefined;
  return (code) => {
    const first = io.k.let("entry", code.mul(codebook.entryWords));
    return times(codebook.entryWords, (word) => wordAt(io.codebook(weight), first.add(word)));
  };
}

function codebooksIn(jobs: readonly Job[]): Map<Codebook, Weight> {
  const weights = jobs.flatMap(({ matmuls }) => matmuls.map(({ weight }) => weight));
  return new Map(weights.flatMap((weight) => (codebookFor(weight) ? [[codebookFor(weight) as Codebook, weight]] : [])));
}

/** Each format's codebook in workgroup memory, where scattered reads are several times as quick. */
export class Codebooks {
  readonly #copies = new Map<Codebook | undefined, BufferRef<"u32" | "vec2u">>();

  constructor(
    private readonly io: Io,
    private readonly threads: number,
  ) {}

  /** The workgroup memory that a projection's copies take. */
  static bytes({ jobs }: Projection): number {
    return [...codebooksIn(jobs).keys()].reduce((sum, { words }) => sum + words.byteLength, 0);
  }

  of(weight: Weight): Entries | undefined {
    const copy = this.#copies.get(codebookFor(weight));
    if (!copy) return undefined;
    return (code) => {
      if (copy.element === "u32") return [(copy as BufferRef<"u32">).at(code)];
      const { x, y } = this.io.k.let("entry", (copy as BufferRef<"vec2u">).at(code));
      return [x, y];
    };
  }

  /** Copies those of a workgroup's own job. */
  fill(job: Job): void {
    const codebooks = codebooksIn([job]);
    const stores = [...codebooks].flatMap(([codebook, weight]) => this.#load(codebook, weight));
    for (const store of stores) store();
    if (codebooks.size > 0) this.io.k.barrier();
  }

  /** Issues this thread's loads, and returns what stores each. */
  #load(codebook: Codebook, weight: Weight): (() => void)[] {
    const { io, threads } = this;
    const { k } = io;
    const { words, entryWords } = codebook;
    const element = entryWords === 1 ? "u32" : "vec2u";
    const copy = this.#copies.get(codebook) ?? k.workgroup("codebook", element, words.length / entryWords);
    this.#copies.set(codebook, copy);
    const quads = words.length / 4;
    return times(ceilDiv(quads, threads), (round) => {
      const [quad, reach] = [k.localIndex.add(round * threads), (round + 1) * threads];
      const own = k.let("entries", io.codebook(weight).at(reach > quads ? min(quad, quads - 1) : quad));
      const entries = entryWords === 1 ? lanesOf(own) : [vec2u(own.x, own.y), vec2u(own.z, own.w)];
      return () =>
        ifBelow(k, quad, quads, reach, () => {
          for (const [place, entry] of entries.entries()) copy.store(quad.mul(entries.length).add(place), entry);
        });
    });
  }
}
