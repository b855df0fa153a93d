import { CodecError } from "./errors.js";

export function badOption(codec: string, option: string, value: unknown, expected: string): CodecError {
  const found = value === undefined ? `no option ${option}` : `the option ${option} set to ${String(value)}`;
  return new CodecError(codec, "bad-option", `found ${found}; expected ${expected}.`, `set ${option} accordingly.`);
}

export function checkChoice<Choice extends string>(
  codec: string,
  option: string,
  value: Choice,
  choices: readonly Choice[],
): Choice {
  if (!choices.includes(value)) throw badOption(codec, option, value, `one of ${choices.join(", ")}`);
  return value;
}

export function checkCount(codec: string, option: string, value: number | undefined, most = 2 ** 31 - 1): number {
  if (value !== undefined && Number.isInteger(value) && value >= 1 && value <= most) return value;
  throw badOption(codec, option, value, `a whole number from 1 to ${most}`);
}
