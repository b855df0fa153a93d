import { BUILTINS, isCollective } from "../builtins/index.js";
import { constantOf, literalValue } from "../constants.js";
import type { ElementAddress, Expression, ExpressionOf, MatrixAddress } from "../program.js";
import { isAtomic, widthOf } from "../types.js";
import type { Module } from "./module.js";

const PRODUCTS = ["*", "/", "%"];
const SUMS = ["+", "-", ...PRODUCTS];
const COMPARISONS = ["==", "!=", "<", "<=", ">", ">="];
const SHIFTS_AND_SUMS = ["<<", ">>", ...SUMS];
const RELATIONS = [...COMPARISONS, ...SHIFTS_AND_SUMS];

/** The operators that WGSL's grammar lets stand without parentheses to the left and to the right of each one. */
const BARE: Record<string, readonly [left: readonly string[], right: readonly string[]]> = {
  ...Object.fromEntries(PRODUCTS.map((symbol) => [symbol, [PRODUCTS, []]])),
  ...Object.fromEntries(COMPARISONS.map((symbol) => [symbol, [SHIFTS_AND_SUMS, SHIFTS_AND_SUMS]])),
  // `a < b >> c` would be read as the template `a<b>`.
  "<": [SHIFTS_AND_SUMS, SUMS],
  "+": [SUMS, PRODUCTS],
  "-": [SUMS, PRODUCTS],
  "<<": [[], []],
  ">>": [[], []],
  "&": [["&"], []],
  "|": [["|"], []],
  "^": [["^"], []],
  "&&": [["&&", ...RELATIONS], RELATIONS],
  "||": [["||", ...RELATIONS], RELATIONS],
};

function symbolOf(expression: Expression): string | undefined {
  return expression.kind === "call" ? BUILTINS[expression.fn].symbol?.(expression.args[0].type) : undefined;
}

function infixOf(expression: Expression): string | undefined {
  return expression.kind === "call" && expression.args.length === 2 ? symbolOf(expression) : undefined;
}

const MAX_F32 = 3.4028234663852886e38;

/** The shortest digits that give this f32 back. A compiler refuses digits above the largest f32. */
function f32Text(value: number): string {
  let short = value;
  for (let digits = 1; digits <= 9; digits++) {
    const candidate = Number(value.toPrecision(digits));
    if (Math.fround(candidate) !== value || Math.abs(candidate) > MAX_F32) continue;
    short = candidate;
    break;
  }
  const text = Math.abs(short) >= 1e9 ? short.toExponential() : String(short);
  return /[.e]/.test(text) ? text : `${text}.0`;
}

/** Prints expressions so that WGSL evaluates none of them at compile time, where overflow and the like are errors. */
export class ExpressionPrinter {
  constructor(readonly module: Module) {}

  print(expression: Expression): string {
    switch (expression.kind) {
      case "literal":
        return this.#literal(expression);
      case "local":
        return this.module.local(expression.name);
      case "id":
        return this.module.useId(expression.id);
      case "construct":
        return `${this.module.typeName(expression.type)}(${this.#arguments(expression.args)})`;
      case "swizzle":
        return `${this.#primary(expression.vector)}.${expression.letters}`;
      case "component":
        return `${this.#primary(expression.vector)}[${this.#index(expression.index, widthOf(expression.vector.type))}]`;
      case "call":
        return this.#call(expression);
      case "load":
        return this.isAtomic(expression) ? `atomicLoad(&${this.element(expression)})` : this.element(expression);
      case "uniformLoad":
        return `workgroupUniformLoad(&${this.element(expression)})`;
      case "atomic":
        return `${expression.fn}(&${this.element(expression)}, ${this.print(expression.value)})`;
      case "matrixLoad": {
        const { order, start, stride } = this.matrixAddress(expression);
        return `subgroupMatrixLoad<${this.module.typeName(expression.type)}, ${order}>(${start}, ${stride})`;
      }
    }
  }

  isAtomic({ buffer }: ElementAddress): boolean {
    return isAtomic(this.module.useBuffer(buffer).element);
  }

  element({ buffer, index }: ElementAddress): string {
    const { wgsl, length = Infinity } = this.module.useBuffer(buffer);
    return `${wgsl}[${this.#index(index, length)}]`;
  }

  matrixAddress({ buffer, offset, stride, columnMajor }: MatrixAddress): Record<"order" | "start" | "stride", string> {
    return {
      order: columnMajor ? "col_major" : "row_major",
      start: `&${this.module.useBuffer(buffer).wgsl}, ${this.print(offset)}`,
      stride: this.print(stride),
    };
  }

  #literal(literal: ExpressionOf<"literal">): string {
    const value = literalValue(literal);
    switch (literal.type) {
      case "bool":
        return value ? "true" : "false";
      case "u32":
        return value > 0xffff ? `0x${value.toString(16)}u` : `${value}u`;
      case "i32":
        // The minus is an operator, and 2147483648i does not exist.
        return value === -(2 ** 31) ? `i32(${value})` : `${value}i`;
      case "f32":
        return f32Text(value);
      case "f16":
        this.module.extensions.add("f16");
        return `${value}h`;
    }
  }

  /** A constant as a `let`, which WGSL counts as a run-time value. */
  #atRunTime(constant: Expression): string {
    return this.module.runtimeConstant(this.print(constant));
  }

  #index(index: Expression, length: number): string {
    const [value = 0] = constantOf(index) ?? [];
    return value < 0 || value >= length ? this.#atRunTime(index) : this.print(index);
  }

  #primary(expression: Expression): string {
    return symbolOf(expression) ? `(${this.print(expression)})` : this.print(expression);
  }

  #arguments(args: readonly Expression[], texts = args.map((arg) => this.print(arg))): string {
    // `f(a < b, c > d)` would be read as the template `a<b, c>`.
    const opensTemplate = (i: number): boolean => i < args.length - 1 && !!infixOf(args[i]) && texts[i].includes(" < ");
    return texts.map((text, i) => (opensTemplate(i) ? `(${text})` : text)).join(", ");
  }

  #call(expression: ExpressionOf<"call">): string {
    const { fn, type, args } = expression;
    const { needs, refuses } = BUILTINS[fn];
    if (needs) this.module.extensions.add(needs);
    const constants = args.map(constantOf);
    const deferred = (constants.every(Boolean) && !isCollective(fn)) || refuses?.(constants, type);
    const texts = args.map((arg, i) => (deferred && constants[i] ? this.#atRunTime(arg) : this.print(arg)));

    const symbol = symbolOf(expression);
    if (!symbol) return `${this.#functionName(expression)}(${this.#arguments(args, texts)})`;
    if (args.length === 1) return symbolOf(args[0]) ? `${symbol}(${texts[0]})` : symbol + texts[0];
    const sides = texts.map((text, side) => {
      const inner = infixOf(args[side]);
      return !inner || BARE[symbol][side].includes(inner) ? text : `(${text})`;
    });
    return `${sides[0]} ${symbol} ${sides[1]}`;
  }

  #functionName({ fn, type }: ExpressionOf<"call">): string {
    if (fn === "convert") return this.module.typeName(type);
    return fn === "bitcast" ? `bitcast<${this.module.typeName(type)}>` : fn;
  }
}
