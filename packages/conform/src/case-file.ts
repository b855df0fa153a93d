// Checks for saved cases, which are JSON that starts with { version, kind }.
import { ConformError } from "./errors.js";

export type Check = (value: unknown, path: string) => void;

function expect(holds: boolean, value: unknown, path: string, expected: string): void {
  if (holds) return;
  const found = JSON.stringify(value)?.slice(0, 60) ?? "missing";
  throw new ConformError("bad-case-file", `${path} is ${found}; expected ${expected}.`, "give a case as it was saved.");
}

export function oneOf(choices: readonly unknown[]): Check {
  return (value, path) => expect(choices.includes(value), value, path, choices.join(" or "));
}

export function integer(least: number, most: number): Check {
  return (value, path) => {
    const holds = typeof value === "number" && Number.isInteger(value) && least <= value && value <= most;
    expect(holds, value, path, `a whole number from ${least} to ${most}`);
  };
}

export function list(check: Check, most: number): Check {
  return (value, path) => {
    expect(Array.isArray(value) && value.length >= 1 && value.length <= most, value, path, `a list of 1 to ${most}`);
    for (const [index, item] of (value as unknown[]).entries()) check(item, `${path}[${index}]`);
  };
}

export function record<T>(fields: Record<keyof T, Check>): Check {
  return (value, path) => {
    expect(typeof value === "object" && value !== null, value, path, "an object");
    for (const [name, check] of Object.entries<Check>(fields))
      check((value as Record<string, unknown>)[name], `${path}.${name}`);
  };
}
