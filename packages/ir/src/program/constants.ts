import { ROUND } from "./numbers.js";
import { type Expression, type ExpressionOf, swizzleIndices } from "./program.js";
import { widthOf } from "./types.js";

/** The value that a literal stands for. JSON has no −0, so neither has a literal. */
export function literalValue({ type, value }: ExpressionOf<"literal">): number {
  return ROUND[type](value) + 0;
}

/** The components of an expression that only arranges literals. */
export function constantOf(expression: Expression): number[] | undefined {
  switch (expression.kind) {
    case "literal":
      return [literalValue(expression)];
    case "construct": {
      const parts: number[] = [];
      for (const arg of expression.args) {
        const part = constantOf(arg);
        if (!part) return undefined;
        parts.push(...part);
      }
      const width = widthOf(expression.type);
      if (width === 0) return undefined;
      return parts.length > 1 ? parts : new Array(width).fill(parts[0] ?? 0);
    }
    case "swizzle": {
      const vector = constantOf(expression.vector);
      return vector && swizzleIndices(expression.letters).map((index) => vector[index]);
    }
    case "component": {
      const vector = constantOf(expression.vector);
      const value = vector?.[constantOf(expression.index)?.[0] ?? -1];
      return value === undefined ? undefined : [value];
    }
    default:
      return undefined;
  }
}
