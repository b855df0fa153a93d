import { ExecutorError } from "./errors.js";

export function expectInput(holds: boolean, name: string, found: unknown, expected: string): void {
  if (holds) return;
  const shown = typeof found === "string" ? JSON.stringify(found) : String(found);
  throw new ExecutorError("invalid-input", `${name} is ${shown}; expected ${expected}.`, `correct ${name}.`);
}

export function expectInteger(name: string, found: number, least: number, most = Number.POSITIVE_INFINITY): void {
  const range = Number.isFinite(most) ? `from ${least} to ${most}` : `of at least ${least}`;
  expectInput(Number.isInteger(found) && least <= found && found <= most, name, found, `a whole number ${range}`);
}
