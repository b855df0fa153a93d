import type { Lanes } from "../builtins/builtin.js";
import { halfFromBits, halfToBits, type ScalarArray, scalarView } from "../numbers.js";
import type { BufferDeclaration } from "../program.js";
import { elementBytes, loadedType, scalarOf } from "../types.js";
import { UPDATERS, Watch } from "./watch.js";
import type { Workgroup } from "./workgroup.js";

/** One buffer's contents. Out of bounds, a load gives 0 and a store is dropped. */
export class Memory {
  readonly elementBytes: number;
  readonly #name: string;
  readonly #length: number;
  readonly #scalars: ScalarArray;
  readonly #scalarsPerElement: number;
  readonly #holdsHalves: boolean;
  readonly #watch: Watch | undefined;

  constructor(
    declaration: BufferDeclaration,
    readonly bytes: Uint8Array,
    startsUnwritten: boolean,
    strictAtomics: boolean,
  ) {
    const { name, element, access, length = Infinity } = declaration;
    const scalar = scalarOf(loadedType(element));
    this.elementBytes = elementBytes(element);
    this.#name = name;
    this.#length = Math.min(length, Math.floor(bytes.length / this.elementBytes));
    this.#scalars = scalarView(scalar, bytes);
    this.#scalarsPerElement = this.elementBytes / this.#scalars.BYTES_PER_ELEMENT;
    this.#holdsHalves = scalar === "f16";
    const needsWatching = access === "read_write" || access === "workgroup" || startsUnwritten;
    this.#watch = needsWatching ? new Watch(declaration, this.#length, startsUnwritten, strictAtomics) : undefined;
  }

  /** Notes a read, and says whether the element exists. */
  mayRead(group: Workgroup, lane: number, element: number, accessor: number): boolean {
    const exists = element >= 0 && element < this.#length;
    if (exists) this.#watch?.read(group, lane, element, accessor);
    else group.report("out-of-bounds-load", lane, element, this.#name);
    return exists;
  }

  /** Notes a write, and says whether the element exists. */
  mayWrite(group: Workgroup, lane: number, element: number, accessor: number): boolean {
    const exists = element >= 0 && element < this.#length;
    if (exists) this.#watch?.write(group, lane, element, accessor);
    else group.report("out-of-bounds-store", lane, element, this.#name);
    return exists;
  }

  load(group: Workgroup, index: Lanes, out: readonly Lanes[]): void {
    const { active, count } = group;
    const scalars = this.#scalars;
    for (let i = 0; i < count; i++) {
      const lane = active[i];
      if (this.mayRead(group, lane, index[lane], lane)) {
        const start = (index[lane] | 0) * this.#scalarsPerElement;
        for (let c = 0; c < out.length; c++) out[c][lane] = scalars[start + c];
      } else {
        for (let c = 0; c < out.length; c++) out[c][lane] = 0;
      }
    }
    if (!this.#holdsHalves) return;
    for (const lanes of out) {
      for (let i = 0; i < count; i++) lanes[active[i]] = halfFromBits(lanes[active[i]]);
    }
  }

  store(group: Workgroup, index: Lanes, value: readonly Lanes[]): void {
    const { active, count } = group;
    const scalars = this.#scalars;
    for (let i = 0; i < count; i++) {
      const lane = active[i];
      if (!this.mayWrite(group, lane, index[lane], lane)) continue;
      const start = (index[lane] | 0) * this.#scalarsPerElement;
      for (let c = 0; c < value.length; c++) {
        scalars[start + c] = this.#holdsHalves ? halfToBits(value[c][lane]) : value[c][lane];
      }
    }
  }

  /** A read-modify-write by each active lane in turn. */
  update(group: Workgroup, index: Lanes, value: Lanes, out: Lanes, combine: (old: number, v: number) => number): void {
    const { active, count } = group;
    for (let i = 0; i < count; i++) {
      const lane = active[i];
      const element = index[lane];
      out[lane] = 0;
      if (element >= 0 && element < this.#length) this.#watch?.read(group, lane, element, UPDATERS);
      if (!this.mayWrite(group, lane, element, UPDATERS)) continue;
      out[lane] = this.#scalars[element];
      this.#scalars[element] = combine(out[lane], value[lane]);
    }
  }
}
