import type { AtomicName } from "../program.js";
import { type ElementType, elementBytes, isFloat, loadedType, type ScalarType, scalarOf, widthOf } from "../types.js";
import type { Body, Code, Local } from "./body.js";
import { bitsOfHalf, halfOfBits } from "./halves.js";
import { ATOMIC, at, CONTROL, I32, I32X4, i32, i32x4, LANE_NUMBERS, shuffle, V128 } from "./instructions.js";
import { firstOf, isUniform, type Lanes, QUAD, type Value, vectorOf } from "./lanes.js";

/** The first bytes of memory stay zero, and loads out of bounds are sent there. */
export const ZERO_BYTES = 16;

const READ_MODIFY_WRITE = { atomicAdd: ATOMIC.add, atomicAnd: ATOMIC.and, atomicOr: ATOMIC.or } as const;
const WORD_ALIGNED = at(0, 2);

export interface Extent {
  readonly address: Code;
  /** In elements. */
  readonly length: Code;
  /** Where stores go that are out of bounds, or by an invocation that is not active. */
  readonly discard: Code;
}

/** Writes a quad's accesses to one buffer. Out of bounds, a load gives 0 and a store is dropped. */
export class Buffer {
  readonly #type: ScalarType;
  readonly #bytes: number;
  /** Of each component within an element. */
  readonly #offsets: readonly number[];

  constructor(
    readonly body: Body,
    element: ElementType,
    readonly extent: Extent,
  ) {
    const loaded = loadedType(element);
    this.#type = scalarOf(loaded);
    this.#bytes = elementBytes(element);
    this.#offsets = Array.from({ length: widthOf(loaded) }, (_, index) => index * (this.#type === "f16" ? 2 : 4));
  }

  /** Inactive invocations load too, which does no harm. */
  load(index: Lanes): Value {
    const { body } = this;
    const type = this.#type;
    if (type === "f16") {
      const bits = this.#gather(index, V128.load16Lane, 2);
      return bits.map((code) => ({ type, own: body.hold("v128", halfOfBits(body.hold("v128", code))) }));
    }
    const first = body.hold("i32", firstOf(index));
    if (isUniform(index)) {
      const address = body.hold(
        "i32",
        this.#address(first),
        i32(0),
        first,
        this.extent.length,
        I32.ltU,
        CONTROL.select,
      );
      return this.#offsets.map((offset) =>
        isFloat(type)
          ? { type, own: body.hold("v128", address, V128.load32Splat, at(offset)) }
          : { type, shared: body.hold("i32", address, I32.load, at(offset)) },
      );
    }
    const out = this.#offsets.map(() => body.hold("v128", i32x4(0)));
    const give = (components: readonly Code[]): void => {
      for (const [component, local] of out.entries()) body.set(local, components[component]);
    };
    // Most loads read one element or four neighbours, and neither needs a gather.
    const [same, neighbours] = this.#shortcuts(index, first);
    body.emit(same, CONTROL.if);
    give(this.#offsets.map((offset) => [this.#address(first), V128.load32Splat, at(offset)]));
    if (out.length === 1) {
      body.emit(CONTROL.else, neighbours, CONTROL.if);
      give([[this.#address(first), V128.load, at(0)]]);
    }
    body.emit(CONTROL.else);
    give(this.#bytes === 16 ? this.#transposed(index) : this.#gather(index, V128.load32Lane, 1));
    body.emit(CONTROL.end, out.length === 1 ? CONTROL.end : []);
    return out.map((own) => ({ type, own }));
  }

  store(index: Lanes, value: Value, active: Code): void {
    const { body } = this;
    const isHalf = this.#type === "f16";
    const bits = value.map((lanes) => body.hold("v128", isHalf ? bitsOfHalf(vectorOf(lanes)) : vectorOf(lanes)));
    const hasShortcut = bits.length === 1 && !isHalf && !isUniform(index);
    if (hasShortcut) {
      const first = body.hold("i32", firstOf(index));
      body.emit(this.#shortcuts(index, first)[1], active, I32X4.allTrue, I32.and, CONTROL.if);
      body.emit(this.#address(first), bits[0], V128.store, at(0), CONTROL.else);
    }
    const addresses = this.#addresses(index, [this.#within(index), active, V128.and], this.extent.discard);
    for (const lane of QUAD) {
      const storeLane = (offset: number): Code =>
        isHalf ? [V128.store16Lane, at(offset), 2 * lane] : [V128.store32Lane, at(offset), lane];
      body.emit(this.#offsets.map((offset, component) => [addresses[lane], bits[component], storeLane(offset)]));
    }
    if (hasShortcut) body.emit(CONTROL.end);
  }

  /** Each active invocation in turn. It gives the previous values. */
  update(fn: AtomicName, index: Lanes, operand: Lanes, active: Code): Lanes {
    const { body } = this;
    const acts = body.hold("v128", this.#within(index), active, V128.and);
    const previous = this.#addresses(index, acts, this.extent.discard).map((address, lane) => {
      const value = body.hold("i32", vectorOf(operand), I32X4.extract, lane);
      if (fn === "atomicMax" || fn === "atomicMin")
        return this.#replaceIf(fn === "atomicMax" ? "gt" : "lt", address, value);
      return body.hold("i32", address, value, READ_MODIFY_WRITE[fn], WORD_ALIGNED);
    });
    const lanes = previous.map((old, lane) => [old, I32X4.replace, lane]);
    return { type: this.#type, own: body.hold("v128", i32x4(0), lanes, acts, V128.and) };
  }

  /** WebAssembly has no atomic minimum or maximum, so this tries until no other thread has come between. */
  #replaceIf(beats: "lt" | "gt", address: Local, value: Local): Local {
    const { body } = this;
    body.emit(CONTROL.loop);
    const old = body.hold("i32", address, I32.load, at(0));
    const winner = [value, old, value, old, I32[`${beats}${this.#type === "i32" ? "S" : "U"}`], CONTROL.select];
    body.emit(address, old, winner, ATOMIC.compareExchange, WORD_ALIGNED, old, I32.ne, CONTROL.brIf, 0, CONTROL.end);
    return old;
  }

  #address(index: Code): Code {
    return [this.extent.address, index, i32(this.#bytes), I32.mul, I32.add];
  }

  #within(index: Lanes): Code {
    return [vectorOf(index), this.extent.length, I32X4.splat, I32X4.ltU];
  }

  /**
   * Whether the quad names one element, and whether four in a row, all in bounds. Each is one comparison with a limit
   * that depends only on `own`, which a loop seldom changes, so the engine can move the rest out of the loop.
   */
  #shortcuts({ own }: Lanes, first: Local): [same: Code, neighbours: Code] {
    const { length } = this.extent;
    const steps = [own as Code, own as Code, I32X4.extract, 0, I32X4.splat, I32X4.sub];
    const below = (limit: Code, differs: Code): Code => [first, limit, differs, i32(1), I32.sub, I32.and, I32.ltU];
    const breaksRun = [steps, LANE_NUMBERS, V128.xor, V128.anyTrue, length, i32(4), I32.ltU, I32.or];
    return [below(length, [steps, V128.anyTrue]), below([length, i32(3), I32.sub], breaksRun)];
  }

  #addresses(index: Lanes, reaches: Code, otherwise: Code): Local[] {
    const elements = [
      vectorOf(index),
      i32(Math.log2(this.#bytes)),
      I32X4.shl,
      this.extent.address,
      I32X4.splat,
      I32X4.add,
    ];
    const addresses = this.body.hold("v128", elements, otherwise, I32X4.splat, reaches, V128.bitselect);
    return QUAD.map((lane) => this.body.hold("i32", addresses, I32X4.extract, lane));
  }

  #gather(index: Lanes, loadLane: Code, stride: number): Code[] {
    const addresses = this.#addresses(index, this.#within(index), i32(0));
    return this.#offsets.map((offset) =>
      addresses.reduce<Code>((lanes, address, lane) => [address, lanes, loadLane, at(offset), stride * lane], i32x4(0)),
    );
  }

  /** Four whole elements, turned into their components. */
  #transposed(index: Lanes): Code[] {
    const { body } = this;
    const addresses = this.#addresses(index, this.#within(index), i32(0));
    const [a, b, c, d] = addresses.map((address) => body.hold("v128", address, V128.load, at(0)));
    return [shuffle(0, 4, 1, 5), shuffle(2, 6, 3, 7)].flatMap((interleave) => {
      const pairs = [body.hold("v128", a, b, interleave), body.hold("v128", c, d, interleave)];
      return [shuffle(0, 1, 4, 5), shuffle(2, 3, 6, 7)].map((join) => [pairs, join]);
    });
  }
}
