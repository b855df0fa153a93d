const CAPACITY = 16;

/** Keeps what was made for the keys that were used last. */
export class Recent<Value> {
  readonly #values = new Map<string, Value>();

  get(key: string, make: () => Value): Value {
    const value = this.#values.get(key) ?? make();
    this.#values.delete(key);
    this.#values.set(key, value);
    if (this.#values.size > CAPACITY) this.#values.delete(this.#values.keys().next().value as string);
    return value;
  }
}
