/** Hands out each name once; a repeat gets a suffix: `i`, `i_2`, `i_3`. */
export class Names {
  readonly #uses = new Map<string, number>();
  readonly #reserved?: ReadonlySet<string>;

  constructor(reserved?: ReadonlySet<string>) {
    this.#reserved = reserved;
  }

  fresh(stem: string): string {
    let uses = this.#uses.get(stem) ?? 1;
    let name = stem;
    while (this.#uses.has(name) || this.#reserved?.has(name)) name = `${stem}_${++uses}`;
    this.#uses.set(name, 1).set(stem, uses);
    return name;
  }
}
