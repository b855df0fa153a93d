import type { Lanes } from "../builtins/builtin.js";
import { BUILTINS } from "../builtins/index.js";
import { constantOf, literalValue } from "../constants.js";
import {
  ATOMICS,
  type Expression,
  type ExpressionOf,
  isShortCircuit,
  type MatrixAddress,
  swizzleIndices,
} from "../program.js";
import { type MatrixType, widthOf } from "../types.js";
import { flushingCall } from "./flush.js";
import { type MatrixTransfer, transferMatrix } from "./matrix.js";
import type { Memory } from "./memory.js";
import { Registers } from "./registers.js";
import type { Block, Step, Workgroup } from "./workgroup.js";

/** A value's components. Swizzles and constructors only rearrange these, and cost nothing when the program runs. */
export type Value = readonly Lanes[];

/** Turns expressions of a valid program into steps that compute them for all the lanes of a workgroup. */
export class ExpressionCompiler {
  protected readonly registers: Registers;
  protected readonly locals = new Map<string, Value>();
  readonly #memories: ReadonlyMap<string, Memory>;
  #steps: Step[] = [];

  constructor(
    protected readonly group: Workgroup,
    memories: ReadonlyMap<string, Memory>,
  ) {
    this.registers = new Registers(group.size, Math.ceil(group.size / group.subgroupSize));
    this.#memories = memories;
  }

  protected emit(step: Step): void {
    this.#steps.push(step);
  }

  /** Gathers the steps that `compile` emits into a block of their own. */
  protected collect<T>(cost: number, compile: () => T): [Block, T] {
    const outer = this.#steps;
    const steps: Step[] = [];
    this.#steps = steps;
    const result = compile();
    this.#steps = outer;
    return [{ steps, cost }, result];
  }

  protected memory(name: string): Memory {
    return this.#memories.get(name) as Memory;
  }

  protected scalar(expression: Expression): Lanes {
    return this.value(expression)[0];
  }

  protected value(expression: Expression): Value {
    switch (expression.kind) {
      case "literal":
        return [this.registers.constant(literalValue(expression))];
      case "local":
        return this.locals.get(expression.name) as Value;
      case "id":
        return this.group.ids[expression.id];
      case "construct": {
        const parts = expression.args.flatMap((arg) => this.value(arg));
        if (parts.length === 0) return this.registers.zero(expression.type);
        return parts.length > 1 ? parts : new Array(widthOf(expression.type)).fill(parts[0]);
      }
      case "swizzle": {
        const vector = this.value(expression.vector);
        return swizzleIndices(expression.letters).map((index) => vector[index]);
      }
      case "component":
        return this.#component(expression);
      case "call":
        return isShortCircuit(expression) ? this.#shortCircuit(expression) : this.#call(expression);
      case "load":
      case "uniformLoad":
        return this.#load(expression);
      case "atomic":
        return this.#atomic(expression);
      case "matrixLoad": {
        const [matrix] = this.registers.take(expression.type);
        this.transfer("load", expression, expression.type, matrix);
        return [matrix];
      }
    }
  }

  protected transfer(
    direction: MatrixTransfer["direction"],
    address: MatrixAddress,
    type: MatrixType,
    matrix: Lanes,
  ): void {
    const [offset, stride] = [this.scalar(address.offset), this.scalar(address.stride)];
    const memory = this.memory(address.buffer);
    this.emit(transferMatrix({ direction, type, matrix, memory, offset, stride, columnMajor: address.columnMajor }));
  }

  #component(expression: ExpressionOf<"component">): Value {
    const vector = this.value(expression.vector);
    const known = vector[constantOf(expression.index)?.[0] ?? -1];
    if (known) return [known];
    const index = this.scalar(expression.index);
    const [out] = this.registers.take(expression.type);
    this.emit((group) => {
      const { active, count } = group;
      for (let i = 0; i < count; i++) {
        const lane = active[i];
        const exists = index[lane] >= 0 && index[lane] < vector.length;
        if (!exists) group.report("out-of-bounds-load", lane, index[lane]);
        out[lane] = exists ? vector[index[lane]][lane] : 0;
      }
    });
    return [out];
  }

  #call({ fn, type, args }: ExpressionOf<"call">): Value {
    const operands = args.map((arg) => this.value(arg));
    const out = this.registers.take(type);
    const site = { type, out, argTypes: args.map((arg) => arg.type), args: operands };
    if (this.group.flushesHalves) for (const step of flushingCall(fn, site, this.registers)) this.emit(step);
    else this.emit(BUILTINS[fn].evaluate(site));
    return out;
  }

  #shortCircuit({ fn, args }: ExpressionOf<"call">): Value {
    const undecided = fn === "and" ? 1 : 0;
    const left = this.scalar(args[0]);
    const [computeRight, right] = this.collect(0, () => this.scalar(args[1]));
    const [out] = this.registers.take("bool");
    const lanes = new Int32Array(this.group.size);
    this.emit((group) => {
      const { active, count, from, to } = group;
      group.activate(lanes, group.choose(left, undecided, lanes));
      group.run(computeRight);
      group.activate(active, count);
      for (let i = from; i < to; i++) out[i] = left[i] === undecided ? right[i] : left[i];
    });
    return [out];
  }

  #load({ kind, type, buffer, index }: ExpressionOf<"load" | "uniformLoad">): Value {
    const memory = this.memory(buffer);
    const element = this.scalar(index);
    const out = this.registers.take(type);
    const barrier: Step = (group) => group.barrier("workgroup");
    if (kind === "uniformLoad") this.emit(barrier);
    this.emit((group) => memory.load(group, element, out));
    if (kind === "uniformLoad") this.emit(barrier);
    return out;
  }

  #atomic({ fn, type, buffer, index, value }: ExpressionOf<"atomic">): Value {
    const memory = this.memory(buffer);
    const [element, operand] = [this.scalar(index), this.scalar(value)];
    const [previous] = this.registers.take(type);
    this.emit((group) => memory.update(group, element, operand, previous, ATOMICS[fn]));
    return [previous];
  }
}
