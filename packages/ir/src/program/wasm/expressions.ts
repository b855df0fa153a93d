import { isCollective } from "../builtins/index.js";
import { constantOf, literalValue } from "../constants.js";
import { type Expression, type ExpressionOf, isShortCircuit, operandsOf, swizzleIndices } from "../program.js";
import { isInteger, type ScalarOrVector, scalarOf, widthOf } from "../types.js";
import type { Body, Local } from "./body.js";
import type { Buffer } from "./buffer.js";
import { LOWERINGS } from "./builtins.js";
import type { Placement } from "./ids.js";
import { V128 } from "./instructions.js";
import { type Arithmetic, constant, isUniform, type Lanes, type Value, vectorOf } from "./lanes.js";
import { COLLECTIVES, type CollectiveName } from "./subgroups.js";

/** Writes the code for the expressions of a valid program that has no subgroup matrices. */
export class ExpressionWriter {
  protected readonly body: Body;
  /** The lanes of the invocations that are running the current statement. */
  protected readonly active: Local;
  protected readonly locals = new Map<string, Value>();

  constructor(
    protected readonly math: Arithmetic,
    protected readonly placement: Placement,
    protected readonly buffers: Readonly<Map<string, Buffer>>,
  ) {
    this.body = math.body;
    this.active = this.body.hold("v128", vectorOf(placement.exists));
  }

  protected buffer(name: string): Buffer {
    return this.buffers.get(name) as Buffer;
  }

  protected scalar(expression: Expression): Lanes {
    return this.value(expression)[0];
  }

  protected value(expression: Expression): Value {
    const type = expression.type as ScalarOrVector;
    switch (expression.kind) {
      case "literal":
        return [constant(expression.type, literalValue(expression))];
      case "local":
        // A copy costs nothing once optimized, and no later assignment changes it.
        return (this.locals.get(expression.name) as Value).map((lanes) => this.math.copy(lanes));
      case "id":
        return this.placement.ids[expression.id];
      case "construct": {
        const parts = expression.args.flatMap((arg) => this.value(arg));
        return parts.length > 1 ? parts : new Array(widthOf(type)).fill(parts[0] ?? constant(scalarOf(type), 0));
      }
      case "swizzle": {
        const vector = this.value(expression.vector);
        return swizzleIndices(expression.letters).map((index) => vector[index]);
      }
      case "component":
        return [this.#component(expression)];
      case "call": {
        if (isShortCircuit(expression)) return [this.#shortCircuit(expression)];
        const { fn } = expression;
        const operands = expression.args.map((arg) => this.value(arg));
        return isCollective(fn)
          ? COLLECTIVES[fn as CollectiveName](this.math, operands, this.active)
          : LOWERINGS[fn as keyof typeof LOWERINGS](this.math, operands, type);
      }
      case "load":
        return this.buffer(expression.buffer).load(this.scalar(expression.index));
      case "uniformLoad": {
        const index = this.scalar(expression.index);
        this.body.meet();
        const value = this.buffer(expression.buffer).load(index);
        this.body.meet();
        return value;
      }
      case "atomic": {
        const { buffer, fn, index, value } = expression;
        return [this.buffer(buffer).update(fn, this.scalar(index), this.scalar(value), this.active)];
      }
      case "matrixLoad":
        throw new TypeError("Subgroup matrices are not compiled.");
    }
  }

  /** Whether an integer is sure to be the same in all four lanes, judged without writing its code. */
  protected isUniform(expression: Expression): boolean {
    if (expression.kind === "local") return (this.locals.get(expression.name) as Value).every(isUniform);
    if (expression.kind === "id") return this.placement.ids[expression.id].every(isUniform);
    if (expression.kind === "atomic" || (expression.kind === "call" && isCollective(expression.fn))) return false;
    return isInteger(expression.type) && operandsOf(expression).every((operand) => this.isUniform(operand));
  }

  #component({ vector, index, type }: ExpressionOf<"component">): Lanes {
    const { math } = this;
    const components = this.value(vector);
    const known = components[constantOf(index)?.[0] ?? -1];
    if (known) return known;
    const wanted = this.scalar(index);
    return components.reduce(
      (found, lanes, place) => math.select(found, lanes, math.compare("eq", wanted, constant(wanted.type, place))),
      constant(type, 0),
    );
  }

  /** The second operand is always computed, but only the undecided invocations act on it. */
  #shortCircuit({ fn, args }: ExpressionOf<"call">): Lanes {
    const { body, active } = this;
    const left = this.scalar(args[0]);
    const before = body.hold("v128", active);
    body.set(active, before, vectorOf(left), fn === "and" ? V128.and : V128.andNot);
    const right = this.scalar(args[1]);
    body.set(active, before);
    return this.math.bitwise(fn as "and" | "or", left, right);
  }
}
