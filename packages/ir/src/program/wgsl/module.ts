import type { Extension } from "../builtins/builtin.js";
import { Names } from "../names.js";
import type { BufferDeclaration, IdName, Program } from "../program.js";
import { type ElementType, isAtomic, matrixShape, scalarOf, type ValueType, widthOf } from "../types.js";
import { undeclared } from "../typing.js";
import { RESERVED } from "./reserved.js";

export function identifier(name: string): string {
  const word = name.replace(/\W/g, "_");
  return /^[A-Za-z]/.test(word) ? word : `v${word}`;
}

/** What printing a body finds out about the module around it: its names, and what it has to declare. */
export class Module {
  readonly extensions = new Set<Extension>();
  readonly ids = new Set<IdName>();
  readonly usedBuffers = new Set<BufferDeclaration>();
  /** For the text of each constant that must not be evaluated at compile time, the `let` that holds it. */
  readonly runtimeConstants = new Map<string, string>();

  readonly #names = new Names(RESERVED);
  readonly #locals = new Map<string, string>();
  readonly #buffers = new Map<string, BufferDeclaration & { readonly wgsl: string }>();

  constructor(program: Program) {
    for (const buffer of program.buffers) {
      this.#buffers.set(buffer.name, { ...buffer, wgsl: this.#names.fresh(identifier(buffer.name)) });
    }
  }

  get buffers(): (BufferDeclaration & { readonly wgsl: string })[] {
    return [...this.#buffers.values()];
  }

  useBuffer(name: string): BufferDeclaration & { readonly wgsl: string } {
    const buffer = this.#buffers.get(name);
    if (!buffer) throw undeclared("buffer", name);
    this.usedBuffers.add(buffer);
    return buffer;
  }

  useId(id: IdName): string {
    this.ids.add(id);
    if (id.startsWith("subgroup")) this.extensions.add("subgroups");
    if (id === "subgroupId") this.extensions.add("subgroupId");
    return id;
  }

  local(name: string): string {
    return this.#nameFor(this.#locals, name, name);
  }

  runtimeConstant(text: string): string {
    return this.#nameFor(this.runtimeConstants, text, "constant");
  }

  typeName(type: ValueType | ElementType): string {
    if (isAtomic(type)) return type;
    const matrix = widthOf(type) === 0 ? matrixShape(type) : undefined;
    if (matrix) this.extensions.add("subgroupMatrix");
    if ((matrix?.component ?? scalarOf(type)) === "f16") this.extensions.add("f16");
    return scalarOf(type) === "bool" && type !== "bool" ? `vec${widthOf(type)}<bool>` : type;
  }

  #nameFor(known: Map<string, string>, key: string, stem: string): string {
    const name = known.get(key) ?? this.#names.fresh(identifier(stem));
    known.set(key, name);
    return name;
  }
}
