import type { Lanes, Site } from "../builtins/builtin.js";
import { BUILTINS, type BuiltinName } from "../builtins/index.js";
import { roundToHalf } from "../numbers.js";
import { matrixShape, scalarOf, type ValueType } from "../types.js";
import type { Registers } from "./registers.js";
import type { Step } from "./workgroup.js";

const LEAST_NORMAL_HALF = 2 ** -14;

function holdsHalves(type: ValueType): boolean {
  return (scalarOf(type) ?? matrixShape(type)?.component) === "f16";
}

function flush(from: readonly Lanes[], to: readonly Lanes[]): Step {
  return () => {
    for (const [component, lanes] of from.entries()) {
      for (let i = 0; i < lanes.length; i++) {
        to[component][i] = Math.abs(roundToHalf(lanes[i])) < LEAST_NORMAL_HALF ? 0 * lanes[i] : lanes[i];
      }
    }
  };
}

/** A call that takes subnormal f16 operands and results for zero, as WGSL allows of all but `bitcast`. */
export function flushingCall(fn: BuiltinName, site: Site, registers: Registers): Step[] {
  if (fn === "bitcast") return [BUILTINS[fn].evaluate(site)];
  const before: Step[] = [];
  const args = site.args.map((arg, index) => {
    if (fn !== "pack2x16float" && !holdsHalves(site.argTypes[index])) return arg;
    const copy = registers.take(site.argTypes[index]);
    before.push(flush(arg, copy));
    return copy;
  });
  const after = fn === "unpack2x16float" || holdsHalves(site.type) ? [flush(site.out, site.out)] : [];
  return [...before, BUILTINS[fn].evaluate({ ...site, args }), ...after];
}
