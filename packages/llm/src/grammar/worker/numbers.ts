import { DFA } from "refa";
import { charactersOf, MAX_CHARACTER, plain } from "./characters.js";
import { complement, exactly, intersection, type Language, termOf } from "./languages.js";
import { remembered } from "./remembered.js";
import { ascii, choice, optional, repeat, type Term } from "./terms.js";

/** Decimals this long keep their order when they are parsed, so none rounds onto a bound that it must stay within. */
const MAX_DIGITS = 15;
export const MAX_DIVISOR = 1000;

/** A number must be above `value` if `side` is 1, or below it if -1. */
export interface Bound {
  readonly value: number;
  readonly side: 1 | -1;
  readonly exclusive: boolean;
}

const DIGIT = ascii("09");
const INTEGER = choice("0", [optional("-"), ascii("19"), repeat(DIGIT, 0, MAX_DIGITS - 1)]);
const FRACTION = [".", repeat(DIGIT, 1, 17)];
const EXPONENT = [choice("e", "E"), choice("", "+", "-"), repeat(DIGIT, 1, 2)];
const NUMBER = choice([INTEGER, optional(FRACTION), optional(EXPONENT)], ["-0", FRACTION]);

/** A pattern for the unsigned decimals that are greater than `magnitude`, or equal to it too. */
function beyond(magnitude: number, orEqual: boolean): string {
  const writable = magnitude === 0 ? 0 : Math.min(Math.max(magnitude, 10 ** -MAX_DIGITS), 10 ** MAX_DIGITS);
  const decimal = writable.toLocaleString("en-US", { useGrouping: false, maximumSignificantDigits: 21 });
  const [whole, fraction = ""] = decimal.split(".");
  const higherAtSomeDigit = (digits: string, tail: (index: number) => string): string[] =>
    [...digits].map((digit, index) => `${digits.slice(0, index)}[^\\D0-${digit}]${tail(index)}`);
  return [
    `\\d{${whole.length + 1},}(\\.\\d+)?`,
    ...higherAtSomeDigit(whole, (index) => `\\d{${whole.length - index - 1}}(\\.\\d+)?`),
    ...higherAtSomeDigit(fraction, () => "\\d*").map((digits) => `${whole}\\.${digits}`),
    `${whole}\\.${fraction}\\d*[1-9]\\d*`,
    ...(orEqual ? [fraction === "" ? `${whole}(\\.0+)?` : `${whole}\\.${fraction}0*`] : []),
  ].join("|");
}

function within({ value, side, exclusive }: Bound): Language {
  const further = (sign: number, orEqual: boolean): Language =>
    exactly(`${sign < 0 ? "-" : ""}(${beyond(Math.abs(value), orEqual)})`);
  const excludesZero = value * side > 0 || (value === 0 && exclusive);
  return excludesZero ? further(side, !exclusive) : complement(further(-side, exclusive));
}

/** One state for each remainder. */
function multiplesOf(divisor: number): Language {
  const builder = new DFA.Builder(DFA.nodeFactory);
  const states = [builder.initial, ...Array.from({ length: divisor - 1 }, () => builder.createNode())];
  builder.makeFinal(builder.initial);
  builder.linkNodes(builder.initial, builder.initial, charactersOf("-"));
  for (const [remainder, state] of states.entries()) {
    for (let digit = 0; digit < 10; digit++) {
      builder.linkNodes(state, states[(10 * remainder + digit) % divisor], charactersOf(String(digit)));
    }
  }
  return DFA.fromBuilder(builder, { maxCharacter: MAX_CHARACTER });
}

export const numberTerm = remembered(
  (isInteger: boolean, bounds: readonly Bound[], divisors: readonly number[]): Term => {
    if (bounds.length === 0 && divisors.length === 0) return isInteger ? INTEGER : NUMBER;
    const languages = [
      exactly(`-?(0|[1-9]\\d*)${isInteger ? "" : "(\\.\\d+)?"}`),
      exactly(`-?(\\.?\\d){1,${MAX_DIGITS}}`),
      complement(exactly("-[0.]*")),
      ...bounds.map(within),
      ...divisors.map(multiplesOf),
    ];
    return termOf(intersection(languages), plain);
  },
);
