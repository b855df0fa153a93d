import { type Expr, wgsl } from "@plumbline/ir";
import {
  type BufferDeclaration,
  type Expression,
  type ScalarOrVector,
  type ScalarType,
  type Statement,
  scalarOf,
  typeOf,
  type ValueType,
  widthOf,
} from "@plumbline/ir/internal";
import { isFloat } from "../elements.js";
import { type Bounded, type Float, PRECISIONS, RULES, reach, rounding, UNBOUNDED } from "./accuracy.js";

const { abs, any, select } = wgsl;

type Call = Extract<Expression, { kind: "call" }>;

/** A value in the traced program. Only floats have an error. */
export interface Traced {
  readonly value: Expression;
  readonly error?: Expression;
}

/** The flag that is raised when a right backend could get another integer or boolean than the reference. */
export const DOUBT = "traced_doubt";

/** The name of the variable or buffer that holds another's error. */
export function errorName(name: string): string {
  return `traced_error_${name}`;
}

export function errorType(type: ValueType): ScalarOrVector<"f32"> {
  return typeOf("f32", widthOf(type)) as ScalarOrVector<"f32">;
}

function convert<S extends ScalarType>(scalar: S, node: Expression, width: number = widthOf(node.type)): Expr<S> {
  return wgsl[typeOf(scalar, width)]({ node }) as Expr as Expr<S>;
}

function zero(type: ValueType): Float {
  return wgsl[errorType(type)](0) as Float;
}

function boundedOf({ value, error = zero(value.type).node }: Traced, width?: number): Bounded {
  return { value: convert("f32", value, width), error: convert("f32", error, width) };
}

const COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"];

/** Turns expressions into statements that work out each value and, for a float, its error. */
export class Tracer {
  readonly #buffers: readonly BufferDeclaration[];
  #statements: Statement[] = [];
  #temporaries = 0;

  constructor(buffers: readonly BufferDeclaration[]) {
    this.#buffers = buffers;
  }

  emit(statement: Statement): void {
    this.#statements.push(statement);
  }

  collect(build: () => void): Statement[] {
    const outer = this.#statements;
    this.#statements = [];
    build();
    const inner = this.#statements;
    this.#statements = outer;
    return inner;
  }

  raiseDoubt(condition: Expr<"bool"> = wgsl.bool(1)): void {
    const raise: Statement = { kind: "store", buffer: DOUBT, index: wgsl.u32(0).node, value: wgsl.u32(1).node };
    this.emit({ kind: "if", condition: any(condition).node, body: [raise], otherwise: [] });
  }

  trace(node: Expression): Traced {
    switch (node.kind) {
      case "literal":
      case "id":
        return this.#result(node, () => zero(node.type));
      case "local":
        return this.#moved(node, { ...node, name: errorName(node.name) });
      case "construct": {
        const parts = node.args.map((arg) => this.trace(arg));
        const errors = parts.flatMap(({ error }) => error ?? []);
        return this.#moved({ ...node, args: parts.map(({ value }) => value) }, { ...node, args: errors });
      }
      case "swizzle":
      case "component": {
        const { value, error = value } = this.trace(node.vector);
        const access = node.kind === "component" ? { ...node, index: this.trace(node.index).value } : node;
        return this.#moved({ ...access, vector: value }, { ...access, vector: error });
      }
      case "load":
      case "uniformLoad": {
        const load = { ...node, index: this.trace(node.index).value };
        const access = this.#buffers.find(({ name }) => name === node.buffer)?.access;
        if (access === "read" || access === "uniform") return this.#result(load, () => zero(node.type));
        return this.#moved(load, { ...load, buffer: errorName(node.buffer) });
      }
      case "atomic":
        return {
          value: this.#hold({ ...node, index: this.trace(node.index).value, value: this.trace(node.value).value }),
        };
      case "matrixLoad":
        return { value: this.#hold(node) };
      case "call":
        if (node.type === "bool" && (node.fn === "and" || node.fn === "or")) return this.#shortCircuit(node);
        return this.#call(node);
    }
  }

  #hold(value: Expression, kind: "let" | "var" = "let"): Extract<Expression, { kind: "local" }> {
    const name = `traced_${this.#temporaries++}`;
    this.emit({ kind, name, value });
    return { kind: "local", type: value.type, name };
  }

  /** Adds what any float suffers: a subnormal may be flushed, and WGSL promises nothing of an overflow or a NaN. */
  #result(node: Expression, errorOf: (value: Float) => Float): Traced {
    const value = this.#hold(node);
    const scalar = scalarOf(node.type);
    if (!isFloat(scalar)) return { value };
    const { tiny, largest } = PRECISIONS[scalar];
    const size = abs(convert("f32", value));
    const error = convert("f32", this.#hold(errorOf(convert("f32", value)).node));
    const flushed = wgsl.max(error, select(0, size, size.lt(tiny)));
    return { value, error: this.#hold(select(UNBOUNDED, flushed, size.add(error).le(largest)).node) };
  }

  /** A float that is only moved has its error moved the same way. */
  #moved(node: Expression, sameForError: Expression): Traced {
    return this.#result(node, () => convert("f32", { ...sameForError, type: errorType(node.type) } as Expression));
  }

  #shortCircuit({ fn, args: [first, second] }: Call): Traced {
    const value = this.#hold(this.trace(first).value, "var");
    const rest = this.collect(() => this.emit({ kind: "assign", name: value.name, value: this.trace(second).value }));
    this.emit({ kind: "if", condition: value, body: fn === "and" ? rest : [], otherwise: fn === "and" ? [] : rest });
    return { value };
  }

  #call(node: Call): Traced {
    const args = node.args.map((arg) => this.trace(arg));
    const call = { ...node, args: args.map(({ value }) => value) };
    const scalar = scalarOf(node.type);
    if (!isFloat(scalar)) {
      if (args[0].error) this.raiseDoubt(isInDoubt(node, args));
      return { value: this.#hold(call) };
    }

    const precision = PRECISIONS[scalar];
    const rule = RULES[node.fn];
    const width = Math.max(...node.args.map(({ type }) => widthOf(type)));
    if (rule)
      return this.#result(call, () =>
        rule(
          args.map((arg) => boundedOf(arg, width)),
          precision,
        ),
      );

    switch (node.fn) {
      case "select":
      case "subgroupShuffle":
      case "subgroupShuffleXor":
        return this.#moved(call, { ...call, args: args.map(({ value, error }) => error ?? value) });
      case "convert":
        return this.#result(call, (value) => {
          const source = boundedOf(args[0]);
          const isHeld = args[0].error ? value.eq(source.value) : abs(value).lt(2 / precision.ulp);
          return select(source.error.add(rounding(1, reach(source), precision)), 0, isHeld.and(source.error.eq(0)));
        });
      case "unpack4x8snorm":
        return this.#result(call, (value) => rounding(3, abs(value), precision));
      case "unpack2x16float":
        return this.#result(call, (value) => select(0, abs(value), abs(value).lt(PRECISIONS.f16.tiny)));
      case "bitcast":
        if (args[0].error) this.raiseDoubt(isInDoubt(node, args));
        return this.#result(call, () => zero(node.type));
      default:
        throw new Error(`The accuracy of ${node.fn} is missing from the table.`);
    }
  }
}

/** Whether a function from floats to integers, booleans or bits can have two right answers. */
function isInDoubt({ fn, type }: Call, args: readonly Traced[]): Expr<"bool"> {
  const [a, b] = args.map((arg) => boundedOf(arg));
  const isInexact = a.error.ne(0);
  if (COMPARISONS.includes(fn)) {
    const margin = a.error.add(b.error);
    return margin.ne(0).and(abs(a.value.sub(b.value)).gt(margin).not());
  }
  if (fn === "convert" && scalarOf(type) === "bool") return isInexact.and(abs(a.value).gt(a.error).not());
  if (fn === "convert") {
    const [low, high] = [a.value.sub(a.error), a.value.add(a.error)].map(({ node }) =>
      convert(scalarOf(type) ?? "i32", node),
    );
    return (low.ne(high) as Expr<"bool">).or(a.error.eq(UNBOUNDED));
  }
  if (fn === "pack2x16float") {
    const asHalf = convert("f32", convert("f16", a.value.node).node);
    const isSubnormal = a.value.ne(0).and(abs(a.value).lt(PRECISIONS.f16.tiny));
    return isInexact.or(asHalf.ne(a.value)).or(isSubnormal);
  }
  return isInexact;
}
