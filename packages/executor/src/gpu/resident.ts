import { decodeValues } from "@plumbline/codecs";
import { isOp, type Weight, weightsOf } from "@plumbline/ir";
import { nextTask } from "@plumbline/vocab/internal";
import type { LoadOptions, Span } from "../backend/backend.js";
import { blockTableOf, mostPages, plannedPages, poolOf, poolsOf } from "../backend/pools.js";
import { roundUp } from "../base/counting.js";
import { type Group, nodesOf, type Plan } from "../plan/plan.js";
import type { Codebook } from "./codebook.js";
import type { ProgramDevice } from "./device.js";
import { CacheLayout } from "./layouts/kv-cache.js";
import { packingOf, partsOf } from "./packing.js";
import { type Pooled, pooled, type Range, regrown } from "./ranges.js";
import { vectorsOf } from "./site.js";
import type { Upload } from "./upload.js";

const FIRST_PAGES = 16;

function vectorsKey(group: Group): string {
  return vectorsOf(group)
    .map(({ weight }) => weight.name)
    .join();
}

/** A plan's weights on the device. The host keeps no copy of a matrix. */
export class ResidentWeights {
  readonly #matrices = new Map<string, Range[]>();
  /** By the name of each of their matrices. */
  readonly #stacks = new Map<string, readonly Weight[]>();
  readonly #vectors = new Map<string, Float32Array>();
  readonly #groupVectors = new Map<string, Range>();
  readonly #codebooks = new Map<Codebook, Range>();

  constructor(private readonly device: ProgramDevice) {}

  /**
   * Has the matrices of each stack lie end to end, and says whether they all do. That may fail for a matrix that is in
   * two stacks, or once they have been uploaded.
   */
  arrange(stacks: readonly Weight[][]): boolean {
    return stacks.every((stack) => {
      const names = new Set(stack.map(({ name }) => name));
      const isFree = this.#matrices.size === 0 && [...names].every((name) => !this.#stacks.has(name));
      if (isFree && names.size === stack.length) for (const name of names) this.#stacks.set(name, stack);
      const held = this.#stacks.get(stack[0].name)?.map(({ name }) => name) ?? [];
      return stack.every(({ name }, index) => held[held.indexOf(stack[0].name) + index] === name);
    });
  }

  async upload(plan: Plan, upload: Upload, options: LoadOptions): Promise<void> {
    const { device } = this;
    const nodes = nodesOf(plan);
    const stacks = new Set(weightsOf(nodes, "matrix").map((weight) => this.#stacks.get(weight.name) ?? [weight]));
    const parts = [...stacks].flatMap((stack) => this.#partsOf(stack));
    // A driver takes milliseconds over each.
    for (const [index, allocate] of pooled(device, parts).entries()) {
      if (index > 0) await nextTask();
      await device.guard(allocate);
    }
    for (const weight of weightsOf(nodes)) {
      const { name, format } = weight;
      const ranges = this.#matrices.get(name);
      if (!ranges) upload.addVector(weight, (stored) => this.#vectors.set(name, decodeValues(format, stored)));
      else
        for (const [i, part] of partsOf(weight, device.capabilities).entries())
          upload.addMatrix(weight, part, ranges[i]);
    }
    await upload.run(options);
  }

  /** Each part of a lone matrix, or the whole of a stack, whose matrices have a part each. */
  #partsOf(stack: readonly Weight[]): Pooled[] {
    const { tileBytes } = packingOf(stack[0]);
    const sizes = stack.map((weight) =>
      partsOf(weight, this.device.capabilities).map(({ tiles }) => tiles * tileBytes),
    );
    return sizes[0].map((_, part) => ({
      bytes: sizes.reduce((sum, own) => sum + own[part], 0),
      place: ({ buffer, offset }) => {
        for (const [index, { name }] of stack.entries()) {
          const bytes = sizes[index][part];
          this.#matrices.set(name, [...(this.#matrices.get(name) ?? []), { buffer, offset, bytes }]);
          offset += bytes;
        }
      },
    }));
  }

  /** A part of one matrix, or a stack of whole ones. */
  matrix(stack: readonly Weight[], part: number): Range {
    const ranges = stack.map(({ name }) => (this.#matrices.get(name) as Range[])[part]);
    return { ...ranges[0], bytes: ranges.reduce((sum, { bytes }) => sum + bytes, 0) };
  }

  codebook(codebook: Codebook): Range {
    let range = this.#codebooks.get(codebook);
    if (range) return range;
    const bytes = codebook.words.byteLength;
    range = { buffer: this.device.allocate(bytes, "uniform"), offset: 0, bytes };
    this.device.write(range.buffer, 0, codebook.words);
    this.#codebooks.set(codebook, range);
    return range;
  }

  /** Writes each group's vectors to the device, side by side, unless they are there already. */
  placeVectors(groups: readonly Group[]): void {
    const { device } = this;
    const byKey = new Map(groups.map((group) => [vectorsKey(group), group]));
    const missing = [...byKey].filter(([key]) => key && !this.#groupVectors.has(key));
    const runs = missing.map(([key, group]): Pooled => {
      const vectors = vectorsOf(group);
      return {
        bytes: 4 * Math.max(...vectors.map(({ weight, start }) => start + roundUp(weight.columns, 4))),
        place: (range) => {
          for (const { weight, start } of vectors)
            device.write(range.buffer, range.offset + 4 * start, this.#vectors.get(weight.name) as Float32Array);
          this.#groupVectors.set(key, range);
        },
      };
    });
    for (const allocate of pooled(device, runs)) allocate();
  }

  vectors(group: Group): Range {
    return this.#groupVectors.get(vectorsKey(group)) as Range;
  }
}

/** One buffer for each `kv_write`, page after page, so that growing is one copy. */
export class ResidentCache {
  /** For each pool, the pages that there is room for, and the size of a page of each of its caches. */
  readonly #pools: { readonly pool: number; pages: number; readonly pageBytes: Map<string, number> }[];
  readonly #ranges = new Map<string, Range>();

  constructor(
    private readonly device: ProgramDevice,
    private readonly plan: Plan,
  ) {
    const writers = nodesOf(plan).filter((node) => isOp(node, "kv_write"));
    this.#pools = poolsOf(plan.limits).map((pool) => {
      const own = writers.filter((node) => poolOf(node, plan.limits) === pool);
      return { pool, pages: 0, pageBytes: new Map(own.map((node) => [node.name, new CacheLayout(node).pageBytes])) };
    });
  }

  /** Makes room for the spans' pages, and for one at least. Returns whether any buffer was replaced. */
  reserve(spans: readonly Span[]): boolean {
    const { limits } = this.plan;
    let isReplaced = false;
    for (const held of this.#pools) {
      const { pool, pageBytes } = held;
      const pages = 1 + Math.max(0, ...spans.map((span) => Math.max(...blockTableOf(span, pool))));
      if (pages <= held.pages || pageBytes.size === 0) continue;
      const bindable = Math.floor(this.device.capabilities.bindingBytes / Math.max(...pageBytes.values()));
      const roomy = Math.max(FIRST_PAGES, 2 ** Math.ceil(Math.log2(pages)));
      const most = pages <= plannedPages(pool, limits) ? plannedPages(pool, limits) : mostPages(pool, limits);
      held.pages = Math.max(pages, Math.min(roomy, most, bindable));
      const names = [...pageBytes.keys()];
      for (const sharers of limits.overlaysCaches ? [names] : names.map((name) => [name])) {
        const bytes = held.pages * Math.max(...sharers.map((name) => pageBytes.get(name) as number));
        const range = regrown(this.device, this.#ranges.get(sharers[0]), bytes);
        for (const name of sharers) this.#ranges.set(name, range);
      }
      isReplaced = true;
    }
    return isReplaced;
  }

  free(): void {
    for (const { buffer } of new Set(this.#ranges.values())) this.device.free(buffer);
  }

  /** The cache that a group writes or attends to. */
  of({ nodes }: Group): Range {
    const names = nodes.flatMap((node) => [node.name, ...node.inputs]);
    return this.#ranges.get(names.find((name) => this.#ranges.has(name)) as string) as Range;
  }
}
