import { isObject } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";

export function unsupported(problem: string, fix = "use a model without it."): LlmError {
  return new LlmError("unsupported-model", problem, fix);
}

/**
 * Typed access to a config's values. An absent value with no fallback is an error. `null` never takes the fallback, as in
 * Python: it is a false flag, and otherwise an error unless the caller has asked `has`.
 */
export class Settings {
  readonly #read = new Set<string>();
  readonly #restated = new Map<string, unknown>();

  constructor(
    readonly label: string,
    private readonly lookUp: (key: string) => unknown,
    private readonly prefix = "",
  ) {}

  static of(label: string, values: Readonly<Record<string, unknown>>, prefix = ""): Settings {
    return new Settings(label, (key) => (Object.hasOwn(values, key) ? values[key] : undefined), prefix);
  }

  /** A key as the file spells it. */
  nameOf(key: string): string {
    return this.prefix + key;
  }

  #valueOr(key: string, fallback?: unknown): unknown {
    this.#read.add(key);
    const value = this.#restated.has(key) ? this.#restated.get(key) : this.lookUp(key);
    return value === undefined ? fallback : value;
  }

  get(key: string): unknown {
    return this.#valueOr(key) ?? undefined;
  }

  /** Whether it is there at all, even as `null`. */
  states(key: string): boolean {
    return this.#valueOr(key) !== undefined;
  }

  /** These values take the place of the file's. */
  restate(values: Readonly<Record<string, unknown>> = {}): void {
    for (const [key, value] of Object.entries(values)) this.#restated.set(key, value);
  }

  has(key: string): boolean {
    return this.get(key) !== undefined;
  }

  invalid(key: string, expected: string): LlmError {
    const found = this.states(key) ? `is ${quote(this.#valueOr(key))}` : "is missing";
    const problem = `${this.nameOf(key)} ${found} in ${quote(this.label)}; expected ${expected}.`;
    return new LlmError("corrupt-model", problem, "correct it, or download the model again.");
  }

  unsupported(key: string, supported?: readonly unknown[]): LlmError {
    const setting = `${this.nameOf(key)} is ${quote(this.get(key))} in ${quote(this.label)}`;
    if (!supported) return unsupported(`${setting}, which is not supported.`);
    const problem = `${setting}, which is not supported; expected ${new Intl.ListFormat("en-GB", { type: "disjunction" }).format(supported.map(quote))}.`;
    return unsupported(problem, "use a model with one of those.");
  }

  count(key: string, fallback?: number, limit = 2 ** 31): number {
    const value = this.#valueOr(key, fallback);
    if (typeof value === "number" && Number.isInteger(value) && value >= 1 && value <= limit) return value;
    if (!Array.isArray(value) && !(Number.isInteger(value) && Number(value) > limit)) {
      throw this.invalid(key, `a whole number from 1 to ${limit}`);
    }
    throw unsupported(
      `${this.nameOf(key)} is ${quote(value)} in ${quote(this.label)}; supported: one number, up to ${limit}.`,
    );
  }

  positive(key: string, fallback?: number): number {
    const value = this.#valueOr(key, fallback);
    if (typeof value === "number" && value > 0 && Number.isFinite(value)) return value;
    throw this.invalid(key, "a positive number");
  }

  optionalPositive(key: string): number | undefined {
    return this.get(key) ? this.positive(key) : undefined;
  }

  flag(key: string, fallback = false): boolean {
    const value = this.#valueOr(key, fallback) ?? false;
    if (typeof value === "boolean") return value;
    throw this.invalid(key, "true or false");
  }

  /** The entry of `table` that the value names. */
  pick<T>(key: string, table: Readonly<Record<string, T>>, fallback?: string): T {
    const value = this.#valueOr(key, fallback);
    if (typeof value !== "string") throw this.invalid(key, `one of ${Object.keys(table).join(", ")}`);
    if (!Object.hasOwn(table, value)) throw this.unsupported(key, Object.keys(table));
    return table[value];
  }

  section(key: string): Settings {
    const value = this.get(key) ?? {};
    if (!isObject(value)) throw this.invalid(key, "an object");
    return Settings.of(this.label, value, `${this.nameOf(key)}.`);
  }

  /** Refuses each of these settings that is present with another value than those listed, which change nothing. */
  allowOnly(allowed: Readonly<Record<string, readonly unknown[]>>): void {
    for (const [key, values] of Object.entries(allowed)) {
      if (!this.has(key) || values.includes(this.get(key))) continue;
      throw this.unsupported(key, values.length > 0 ? values : undefined);
    }
  }

  /** Counts these as read: they change nothing. */
  passOver(keys: readonly string[]): void {
    for (const key of keys) this.#read.add(key);
  }

  /** As `allowOnly`, but a setting that has been read is taken to be applied. */
  allowUnread(allowed: Readonly<Record<string, readonly unknown[]>>): void {
    this.allowOnly(Object.fromEntries(Object.entries(allowed).filter(([key]) => !this.#read.has(key))));
  }
}

/** For a model that runs, but that no GGUF describes. */
export function inexpressible(what: string): LlmError {
  return unsupported(`${what}, which llama.cpp cannot be told.`, "run it from its safetensors, quantized as it loads.");
}
