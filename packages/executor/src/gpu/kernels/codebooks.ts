import type { BufferRef, Program } from "@plumbline/ir";
import { elementBytes } from "@plumbline/ir/internal";
import { roundUp } from "../../base/counting.js";
import { packingOf } from "../packing.js";
import type { Io } from "../site.js";
import { wordAt } from "./arithmetic.js";
import type { Job, Matmul, Projection } from "./projection.js";

/** As WebGPU counts it against its limit. */
export function workgroupBytesOf({ buffers }: Program): number {
  const own = buffers.filter(({ access }) => access === "workgroup");
  return own.reduce((sum, { element, length = 0 }) => sum + roundUp(length * elementBytes(element), 16), 0);
}

/** Each format's codebook in workgroup memory, where scattered reads are several times as quick. */
export class Codebooks {
  readonly #copies = new Map<string, BufferRef<"u32">>();

  constructor(
    private readonly io: Io,
    private readonly threads: number,
  ) {}

  static hasAny({ jobs }: Projection): boolean {
    return jobs.some(({ matmuls }) => matmuls.some(({ weight }) => packingOf(weight).codebook.length > 0));
  }

  of({ weight }: Matmul): BufferRef<"u32"> | undefined {
    return this.#copies.get(weight.format);
  }

  /** Copies those of a workgroup's own job. */
  fill(job: Job, partIndex: number): void {
    const { k } = this.io;
    for (const [format, matmul] of new Map(job.matmuls.map((each) => [each.weight.format, each]))) {
      const words = packingOf(matmul.weight).codebook.length / 4;
      if (words === 0) continue;
      const copy = this.of(matmul) ?? k.workgroup("codebook", "u32", words);
      this.#copies.set(format, copy);
      k.for("word", { from: k.localIndex, below: words, step: this.threads }, (word) =>
        copy.store(word, wordAt(this.io.matrix(matmul, partIndex), word)),
      );
    }
    k.barrier();
  }
}
