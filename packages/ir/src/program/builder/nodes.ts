import type { Group } from "../builtins/builtin.js";
import { BUILTINS, type BuiltinName, isCollective } from "../builtins/index.js";
import { constantOf } from "../constants.js";
import { ROUND } from "../numbers.js";
import type { Expression, ExpressionOf } from "../program.js";
import { isFloat, isInteger, type ScalarType, scalarOf, typeOf, type ValueType, widthOf } from "../types.js";
import { callType, checkConstruct, checkLiteral } from "../typing.js";

export function literal(type: ScalarType, value: number): Expression {
  checkLiteral(type, value);
  const rounded = ROUND[type](value);
  // JSON would drop the sign of −0.
  if (Object.is(rounded, -0)) return { kind: "call", type, fn: "neg", args: [literal(type, 0)] };
  return { kind: "literal", type, value: rounded };
}

export function construct(type: ValueType, args: readonly Expression[]): Expression {
  checkConstruct(
    type,
    args.map((arg) => arg.type),
  );
  return { kind: "construct", type, args };
}

/** Repeats a scalar to the width of a vector; anything else is left alone. */
export function splat(value: Expression, width: number): Expression {
  if (width < 2 || widthOf(value.type) !== 1) return value;
  return construct(typeOf(value.type as ScalarType, width), [value]);
}

/** The operand that leaves the other one unchanged, and whether it does so from the left too. */
const IDENTITIES: { readonly [Fn in BuiltinName]?: { value: number; commutes: boolean } } = {
  add: { value: 0, commutes: true },
  mul: { value: 1, commutes: true },
  or: { value: 0, commutes: true },
  xor: { value: 0, commutes: true },
  sub: { value: 0, commutes: false },
  div: { value: 1, commutes: false },
  shl: { value: 0, commutes: false },
  shr: { value: 0, commutes: false },
};

function withoutIdentity({ fn, type, args: [left, right] }: ExpressionOf<"call">): Expression | undefined {
  const identity = IDENTITIES[fn];
  if (!identity || !isInteger(type)) return undefined;
  const isIdentity = (operand: Expression): boolean =>
    constantOf(operand)?.every((value) => value === identity.value) === true;
  if (left.type === type && isIdentity(right)) return left;
  return identity.commutes && right.type === type && isIdentity(left) ? right : undefined;
}

/** Builtins that are not collective ask nothing more of a workgroup than this. */
const ONE_LANE = { from: 0, to: 1 } as Group;

/** Folds integer arithmetic and conversions. Float arithmetic is the device's to do. */
function folded({ fn, type, args }: ExpressionOf<"call">): Expression | undefined {
  if (!args.every((arg) => arg.kind === "literal") || widthOf(type) !== 1 || isCollective(fn)) return undefined;
  if (fn !== "convert" && (isFloat(type) || args.some((arg) => isFloat(arg.type)))) return undefined;
  const result = new Float64Array(1);
  const operands = args.map((arg) => [Float64Array.of(arg.value)]);
  BUILTINS[fn].evaluate({ type, out: [result], argTypes: args.map((arg) => arg.type), args: operands })(ONE_LANE);
  return Number.isFinite(result[0]) ? literal(scalarOf(type) as ScalarType, result[0]) : undefined;
}

export function call(fn: BuiltinName, args: readonly Expression[], wanted?: ValueType): Expression {
  const argTypes = args.map((arg) => arg.type);
  const node = { kind: "call", type: callType(fn, argTypes, wanted), fn, args } as const;
  return folded(node) ?? withoutIdentity(node) ?? node;
}
