import { Names } from "../names.js";
import {
  type BufferAccess,
  type BufferDeclaration,
  type Expression,
  IDS,
  type IdName,
  PROGRAM_VERSION,
  type Program,
  ProgramError,
  type Statement,
  type Triple,
  tripleOf,
} from "../program.js";
import { type ElementType, type Loaded, loadedType, type ValueType } from "../types.js";
import { BufferRef } from "./buffer.js";
import { type Emit, Expr, type Index, indexNode, nodeAs, unify, Var } from "./expr.js";
import { call, literal } from "./nodes.js";

export interface ProgramOptions {
  readonly workgroupSize: number | Triple;
  /** How many workgroups run unless a dispatch says otherwise; by default one. */
  readonly workgroups?: number | Triple;
}

export interface LoopRange<T extends "u32" | "i32" = "u32"> {
  /** By default 0. */
  readonly from?: Expr<T> | number;
  readonly below: Expr<T> | number;
  /** By default 1. */
  readonly step?: Expr<T> | number;
}

function id<Name extends IdName>(name: Name): Expr<(typeof IDS)[Name]["type"]> {
  return new Expr({ kind: "id", type: IDS[name].type, id: name });
}

function conditionNode(condition: Expr<"bool"> | boolean): Expression {
  return nodeAs("A condition", typeof condition === "boolean" ? Number(condition) : condition, "bool");
}

/** Collects a kernel's statements in the order in which they are made. Repeated local names get a suffix. */
export class ProgramBuilder {
  readonly localIndex: Expr<"u32"> = id("localIndex");
  readonly localId: Expr<"vec3u"> = id("localId");
  readonly globalId: Expr<"vec3u"> = id("globalId");
  readonly workgroupId: Expr<"vec3u"> = id("workgroupId");
  readonly workgroupCount: Expr<"vec3u"> = id("workgroupCount");
  readonly subgroupSize: Expr<"u32"> = id("subgroupSize");
  readonly subgroupLane: Expr<"u32"> = id("subgroupLane");
  /** Needs WGSL's `subgroup_id` language feature. */
  readonly subgroupId: Expr<"u32"> = id("subgroupId");

  readonly #buffers: BufferDeclaration[];
  readonly #names = new Names();
  #statements: Statement[];
  readonly #emit: Emit = (statement) => {
    this.#statements.push(statement);
  };

  constructor(buffers: BufferDeclaration[], body: Statement[]) {
    this.#buffers = buffers;
    this.#statements = body;
  }

  /** Declares the next binding. WGSL lays uniform arrays out in elements of 16 bytes. */
  buffer<E extends ElementType>(name: string, element: E, access: "read" | "read_write"): BufferRef<E>;
  /** With a length, a compiler can drop the tests of indices that it sees are within it. */
  buffer<E extends ElementType>(name: string, element: E, access: "read", length: number): BufferRef<E>;
  buffer<E extends "vec4u" | "vec4i" | "vec4f">(
    name: string,
    element: E,
    access: "uniform",
    length: number,
  ): BufferRef<E>;
  buffer<E extends ElementType>(name: string, element: E, access: BufferAccess, length?: number): BufferRef<E> {
    const binding = this.#buffers.filter((buffer) => buffer.access !== "workgroup").length;
    return this.#declare({ name, element, access, binding, ...(length !== undefined && { length }) });
  }

  /** Declares workgroup memory. Like a local, it gets a suffix if its name is taken. */
  workgroup<E extends ElementType>(name: string, element: E, length: number): BufferRef<E> {
    const taken = new Names(new Set(this.#buffers.map((buffer) => buffer.name)));
    return this.#declare({ name: taken.fresh(name), element, access: "workgroup", length });
  }

  let<T extends ValueType>(name: string, value: Expr<T>): Expr<T> {
    return new Expr(this.#let(name, value.node));
  }

  var<T extends ValueType>(name: string, value: Expr<T>): Var<T> {
    const unique = this.#names.fresh(name);
    this.#emit({ kind: "var", name: unique, value: value.node });
    return new Var(unique, value.type, this.#emit);
  }

  if(condition: Expr<"bool">, body: () => void, otherwise?: () => void): void {
    this.#emit({
      kind: "if",
      condition: conditionNode(condition),
      body: this.#collect(body),
      otherwise: otherwise ? this.#collect(otherwise) : [],
    });
  }

  /** `below` and `step` are evaluated on every iteration. */
  for<T extends "u32" | "i32" = "u32">(name: string, range: LoopRange<T>, body: (counter: Expr<T>) => void): void {
    const bounds = [range.from ?? 0, range.below, range.step ?? 1];
    const [from, below, step] = bounds.every((bound) => typeof bound === "number")
      ? bounds.map((bound) => literal("u32", bound))
      : unify(bounds);
    const counter = { kind: "local", type: from.type, name: this.#names.fresh(name) } as const;
    this.#emit({
      kind: "loop",
      counter: { name: counter.name, from, step },
      condition: call("lt", [counter, below]),
      body: this.#collect(() => body(new Expr(counter))),
    });
  }

  while(condition: Expr<"bool"> | true, body: () => void): void {
    this.#emit({ kind: "loop", condition: conditionNode(condition), body: this.#collect(body) });
  }

  block(body: () => void): void {
    this.#emit({ kind: "block", body: this.#collect(body) });
  }

  break(): void {
    this.#emit({ kind: "break" });
  }

  return(): void {
    this.#emit({ kind: "return" });
  }

  /** Orders accesses to workgroup memory. */
  barrier(): void {
    this.#emit({ kind: "barrier", memory: "workgroup" });
  }

  /** Orders one workgroup's accesses to storage. */
  storageBarrier(): void {
    this.#emit({ kind: "barrier", memory: "storage" });
  }

  /** `workgroupUniformLoad`: a barrier, and a value that may decide whether further barriers run. */
  uniformLoad<E extends ElementType>(buffer: BufferRef<E>, index: Index): Expr<Loaded<E>> {
    const type = loadedType(buffer.element);
    return new Expr({ kind: "uniformLoad", type, buffer: buffer.name, index: indexNode(index) });
  }

  #let(stem: string, value: Expression): Expression {
    const name = this.#names.fresh(stem);
    this.#emit({ kind: "let", name, value });
    return { kind: "local", type: value.type, name };
  }

  #declare<E extends ElementType>(declaration: BufferDeclaration): BufferRef<E> {
    if (this.#buffers.some((buffer) => buffer.name === declaration.name)) {
      throw new ProgramError("duplicate-name", `Two buffers are named ${declaration.name}.`, "rename one.");
    }
    this.#buffers.push(declaration);
    return new BufferRef(declaration, this.#emit, (value) => this.#let("previous", value));
  }

  #collect(build: () => void): Statement[] {
    const outer = this.#statements;
    const inner: Statement[] = [];
    this.#statements = inner;
    try {
      build();
    } finally {
      this.#statements = outer;
    }
    return inner;
  }
}

/** Types are checked as the body runs. `validateProgram` checks the rest: scopes, access and barriers. */
export function defineProgram(name: string, options: ProgramOptions, build: (k: ProgramBuilder) => void): Program {
  const buffers: BufferDeclaration[] = [];
  const body: Statement[] = [];
  build(new ProgramBuilder(buffers, body));
  const workgroupSize = tripleOf(options.workgroupSize);
  return {
    version: PROGRAM_VERSION,
    name,
    buffers,
    workgroupSize,
    workgroups: tripleOf(options.workgroups ?? 1),
    body,
  };
}
