import { type Graph, isOp } from "@plumbline/ir";
import type { Embeddings, Span } from "../backend/backend.js";
import { expectInput, expectInteger } from "../base/checks.js";
import { times } from "../base/counting.js";
import { imageRows, tableRows } from "../cascade/sizing.js";
import { expectFiniteFloats, type FloatInput } from "./float-inputs.js";

let requests = 0;

/** All of a request that decides one position's values, beside the positions before it. For plain text, its token. */
export type Key = number | string;

/** Rows, side by side, that take the place of the token embeddings from `position` on: an image's, for example. */
export interface EmbeddedRows {
  readonly position: number;
  readonly rows: Float32Array;
  /** Whether each also attends to the later ones, where the graph's attention has `imageRows`. */
  readonly bidirectional?: boolean;
  /** A name that no other rows have. They must never change, and are then neither checked nor copied. */
  readonly key?: string;
}

/** What a request can give beside its tokens. */
export interface PromptOptions {
  readonly embeddings?: readonly EmbeddedRows[];
  /**
   * For each token of the prompt, its position for rope: a number, or one for each of the rope's axes. Generated tokens
   * go on from the highest. By default 0, 1, 2 and so on.
   */
  readonly ropePositions?: readonly (number | readonly number[])[];
  /** Which of the graph's adapters to apply: a row of its table of routes. By default 0. */
  readonly adapter?: number;
  /** Where the input's second part starts: a document after its query, or a text after its prompt. By default 0. */
  readonly secondPart?: number;
}

/** A request's inputs other than tokens, checked and copied: they stay on the host, so a fallback can replay them. */
export class PromptInputs {
  readonly #adapter: number;
  readonly #secondPart: number;
  readonly #embeddings: (Embeddings & { readonly width: number })[] = [];
  /** Set if the request has float inputs, which no other request's keys may then match. */
  #ownKey = "";
  /** By position. The row itself, not a hash of it, so that two images can never be taken for each other. */
  readonly #rowKeys = new Map<number, string>();
  /** The runs of rows that attend both ways. */
  readonly #images: { readonly start: number; readonly end: number }[] = [];
  readonly #ropePositions: number[][] = [];
  /** What a generated token's position for rope is ahead of its own. */
  #ropeShift = 0;
  /** How many rows back the graph's ropes look. */
  #ropeReach = 0;

  constructor(graph: Graph, length: number, options: PromptOptions) {
    const { embeddings = [], ropePositions, adapter = 0, secondPart = 0 } = options;
    const adapters = tableRows(graph, "adapter");
    expectInteger("adapter", adapter, 0, Number.isFinite(adapters) ? adapters - 1 : 0);
    this.#adapter = adapter;
    expectInteger("secondPart", secondPart, 0, length);
    this.#secondPart = secondPart;
    for (const [index, run] of embeddings.entries()) this.#addEmbeddings(graph, length, `embeddings[${index}]`, run);
    if (ropePositions) this.#addRopePositions(graph, length, ropePositions);
  }

  withFloats(inputs: readonly FloatInput[], areLent = false): this {
    for (const { node, rows } of inputs) {
      this.#embeddings.push({ node: node.name, width: node.width, position: 0, rows: areLent ? rows : rows.slice() });
      this.#ownKey = `request ${requests++}`;
    }
    return this;
  }

  #addEmbeddings({ nodes }: Graph, length: number, name: string, run: EmbeddedRows): void {
    const { position, rows, key } = run;
    const { name: node = "", width = 0 } = nodes.find((each) => isOp(each, "embed") && each.by === "token") ?? {};
    if (key === undefined) expectFiniteFloats(`${name}.rows`, rows);
    const count = rows.length / width;
    const fits = Number.isInteger(count) && count >= 1 && count <= length;
    expectInput(fits, `${name}.rows.length`, rows.length, `1 to ${length} rows of ${width} values`);
    expectInteger(`${name}.position`, position, 0, length - count);
    const copy = key === undefined ? rows.slice() : rows;
    for (let row = 0; row < count; row++) {
      expectInput(!this.#rowKeys.has(position + row), `${name}.position`, position, "rows that overlap no others");
      const units = new Uint16Array(copy.buffer, 4 * row * width, 2 * width);
      this.#rowKeys.set(position + row, key ? `${key} ${row}` : Reflect.apply(String.fromCharCode, undefined, units));
    }
    this.#embeddings.push({ node, width, position, rows: copy });
    if (!run.bidirectional) return;
    const most = imageRows(nodes);
    expectInput(
      count <= most,
      `${name}.bidirectional`,
      `set for ${count} rows`,
      `at most the graph's imageRows, ${most}`,
    );
    this.#images.push({ start: position, end: position + count });
    // The first row's values depend on all the rest, and every later key is only ever matched after its key.
    this.#rowKeys.set(position, `image ${times(count, (row) => this.#rowKeys.get(position + row)).join("")}`);
  }

  /** How many rows from this position on must be in one span, since they attend to each other; 0 outside an image. */
  imageRowsFrom(position: number): number {
    const image = this.#images.find(({ start, end }) => start <= position && position < end);
    return image ? image.end - position : 0;
  }

  rowsBeforeImage(position: number): number {
    return Math.min(...this.#images.map(({ start }) => (start > position ? start - position : Infinity)));
  }

  get longestImage(): number {
    return Math.max(0, ...this.#images.map(({ start, end }) => end - start));
  }

  #addRopePositions({ nodes }: Graph, length: number, given: Required<PromptOptions>["ropePositions"]): void {
    const ropes = nodes.filter((node) => isOp(node, "rope"));
    const axes = Math.max(1, ...ropes.map(({ rope }) => 1 + Math.max(...(rope.axes ?? [0]))));
    expectInput(ropes.length > 0, "ropePositions", "given", "none, since this model has no rope");
    expectInput(given.length === length, "ropePositions.length", given.length, `${length}, one for each token`);
    let highest = 0;
    for (const [index, each] of given.entries()) {
      const place: number[] = Array.isArray(each) ? [...each] : [each];
      const isValid =
        (place.length === 1 || place.length === axes) && place.every((at) => Number.isFinite(at) && at >= 0);
      if (!isValid) expectInput(false, `ropePositions[${index}]`, each, `a number of at least 0, or ${axes} of them`);
      this.#ropePositions.push(place.every((at) => at === place[0]) ? [place[0]] : place);
      highest = Math.max(highest, ...place);
    }
    this.#ropeReach = Math.max(0, ...ropes.map(({ rope }) => -(rope.offset ?? 0)));
    this.#ropeShift = highest + 1 - length;
  }

  #ropeAt(position: number): number[] {
    return this.#ropePositions[position] ?? [position + this.#ropeShift];
  }

  keyOf(token: number, position: number): Key {
    const rope = this.#ropeAt(position);
    const row = (this.#rowKeys.get(position) ?? "") + this.#ownKey;
    const isFirstPart = position < this.#secondPart;
    const isPlain = this.#adapter === 0 && !row && !isFirstPart && rope.length === 1 && rope[0] === position;
    return isPlain ? token : `${token} ${this.#adapter} ${isFirstPart} ${rope} ${row}`;
  }

  /** What the span with these rows carries. */
  within(
    position: number,
    count: number,
  ): Pick<Span, "embeddings" | "ropePositions" | "earlierRopePositions" | "adapter" | "secondPart" | "bidirectional"> {
    const embeddings = this.#embeddings.flatMap(({ node, width, position: start, rows }) => {
      const first = Math.max(start, position);
      const end = Math.max(first, position + count);
      // A worker is sent all the memory that an array lies in.
      const isWhole = first === start && (end - start) * width >= rows.length;
      const own = isWhole ? rows : rows.slice((first - start) * width, (end - start) * width);
      return own.length > 0 ? { node, position: first, rows: own } : [];
    });
    return {
      ...(embeddings.length > 0 && { embeddings }),
      ...(this.#ropePositions.length > 0 && { ropePositions: times(count, (row) => this.#ropeAt(position + row)) }),
      ...(this.#ropeReach > 0 && {
        earlierRopePositions: times(this.#ropeReach, (row) => this.#ropeAt(position - this.#ropeReach + row)),
      }),
      ...(this.#adapter > 0 && { adapter: this.#adapter }),
      ...(this.#secondPart > 0 && { secondPart: this.#secondPart }),
      ...(this.imageRowsFrom(position) > 1 && { bidirectional: true }),
    };
  }
}
