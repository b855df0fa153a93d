const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|(-?\d[\d.eE+-]*)/g;
/** A number with fewer digits, and a shorter exponent, is one that a double gives back as it was. */
const MAY_ROUND = /[\d.]{16}|\d[eE]\+?\d{3}/;
const MAX_INTEGER_DIGITS = 10_000;

/** A number's digits, with no zero at either end, and the power of ten that they are multiplied by. */
export function significandOf(literal: string): { digits: string; exponent: number } {
  const [, whole, fraction = "", power = "0"] = /^-?(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d+))?/.exec(literal) as string[];
  const padded = (whole + fraction).replace(/^0+/, "");
  let end = padded.length;
  while (padded[end - 1] === "0") end--;
  return { digits: padded.slice(0, end), exponent: end && Number(power) - fraction.length + padded.length - end };
}

/** An integer past 2⁵³ is a `bigint`, unless it is spelt as a float whose digits a double keeps, as `6.02e23` is. */
export function exactNumber(literal: string): number | bigint {
  const rounded = Number(literal);
  if (Math.abs(rounded) <= Number.MAX_SAFE_INTEGER) return rounded;
  const { digits, exponent } = significandOf(literal);
  if (exponent < 0 || (/[.eE]/.test(literal) && significandOf(String(rounded)).digits === digits)) return rounded;
  if (digits.length + exponent > MAX_INTEGER_DIGITS) {
    throw new RangeError(`An integer has more than ${MAX_INTEGER_DIGITS} digits`);
  }
  return BigInt(`${rounded < 0 ? "-" : ""}${digits}${"0".repeat(exponent)}`);
}

/** `JSON.parse`, with each number made from its own text. Node 20 does not give a reviver that text. */
export function parseJson(text: string, readNumber: (literal: string) => unknown = exactNumber): unknown {
  const plain: unknown = JSON.parse(text);
  if (readNumber === exactNumber && !MAY_ROUND.test(text)) return plain;
  const literals: string[] = [];
  const indexed = text.replace(STRING_OR_NUMBER, (part, number) => (number ? `${literals.push(number) - 1}` : part));
  return JSON.parse(indexed, (_key, value) => (typeof value === "number" ? readNumber(literals[value]) : value));
}

/** `JSON.stringify`, which also writes a `bigint`, as its digits. */
export function stringifyJson(value: unknown, indent?: number): string {
  try {
    return JSON.stringify(value, null, indent);
  } catch {
    return stringifyWithIntegers(value, indent);
  }
}

/** Several times slower. Any other fault in the value is thrown again here. */
function stringifyWithIntegers(value: unknown, indent?: number): string {
  const literals: string[] = [];
  const index = (_key: string, each: unknown): unknown =>
    typeof each === "bigint" || Number.isFinite(each) ? literals.push(String(each)) - 1 : each;
  const indexed = JSON.stringify(value, index, indent);
  return indexed.replace(STRING_OR_NUMBER, (part, number) => (number ? literals[number] : part));
}
