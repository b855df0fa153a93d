import {
  type BufferRef,
  defineProgram,
  type Expr,
  type Node,
  type NodeOf,
  type Program,
  type ProgramBuilder,
  type Weight,
  weightsOf,
} from "@plumbline/ir";
import type { ElementType, RowSet } from "@plumbline/ir/internal";
import { layoutOfWeight } from "../backend/weight-bytes.js";
import { roundUp } from "../base/counting.js";
import type { Group, Stage } from "../plan/plan.js";
import type { Kernel } from "../plan/target.js";
import { type Codebook, codebookFor } from "./codebook.js";
import type { Capabilities, Grid } from "./device.js";
import type { ResultsLayout } from "./layouts/results.js";
import type { StepData, StepShape } from "./step-data.js";

/** What a binding holds, relative to its group, so that like groups of all layers share one program. */
export type Resource =
  | { readonly kind: "input" | "slice"; readonly index: number }
  /** That of a node, or those of `count` nodes end to end. */
  | { readonly kind: "matrix"; readonly node: number; readonly count: number; readonly part: number }
  | { readonly kind: "codebook"; readonly codebook: Codebook }
  | { readonly kind: "scratch"; readonly bytes: number }
  | { readonly kind: "outputs" | "vectors" | "cache" | "state" | "step" | "results" };

/** One dispatch of a group. */
export interface Launch {
  readonly program: Program;
  /** One for each binding. */
  readonly resources: readonly Resource[];
  /** Undefined leaves the dispatch out of that step. */
  workgroups(shape: StepShape): Grid | undefined;
  /** Whether, given workgroups for whole tiles fewer than the step's token rows, it leaves out the first rows. */
  readonly keepsLastRows?: boolean;
}

/** A launch that is left out of some steps. */
export function onlyIf(isNeeded: (step: StepShape) => boolean, launch: Launch): Launch {
  return { ...launch, workgroups: (step) => (isNeeded(step) ? launch.workgroups(step) : undefined) };
}

export interface GpuKernel extends Kernel {
  /** It uses an extension of WGSL that is still changing, so a model must load without it where it does not compile. */
  readonly isExperimental?: boolean;
  launches(site: Site): Launch[];
}

/** A group's norm weights and biases, which share one f32 buffer, with the element at which each starts. */
export function vectorsOf({ nodes }: Group): { weight: Weight; start: number }[] {
  let end = 0;
  return weightsOf(nodes, "vector").map((weight) => {
    const start = end;
    end += roundUp(weight.columns, 4);
    return { weight, start };
  });
}

/** The weights that a `matrix` binding holds. */
export function matricesOf({ nodes }: Group, { node, count }: Resource & { kind: "matrix" }): Weight[] {
  return nodes.slice(node, node + count).map((each) => (each as NodeOf<"linear">).weight);
}

/** A binding starts on a multiple of this many floats. */
export const BINDING_FLOATS = 64;

/** The floats of its input that a group's `slice` binding passes over. */
export function skippedBy({ nodes }: Group): number {
  const { first } = nodes.find((node) => node.op === "split") as NodeOf<"split">;
  return first - (first % BINDING_FLOATS);
}

/** A place within a buffer; `start` counts 32-bit words. */
export interface Place<E extends ElementType> {
  readonly buffer: BufferRef<E>;
  readonly start: number;
}

/** WebGPU's default limit. */
const STORAGE_BINDINGS = 8;

/** Where storage bindings run out, codebooks become uniform buffers, which have a limit of their own but may be slower. */
function withinBindings(program: Program, resources: readonly Resource[]): Program {
  if (resources.length <= STORAGE_BINDINGS) return program;
  const buffers = program.buffers.map((buffer) => {
    const held = resources[buffer.binding ?? -1];
    return held?.kind === "codebook"
      ? { ...buffer, access: "uniform" as const, length: held.codebook.words.length / 4 }
      : buffer;
  });
  return { ...program, buffers };
}

/** A group in its stage, on a device: all that a kernel needs to write its programs. */
export class Site {
  constructor(
    readonly group: Group,
    readonly stage: Stage,
    readonly capabilities: Capabilities,
    readonly stepData: StepData,
    readonly results: ResultsLayout,
    /** Whether a binding may hold several matrices. */
    readonly mayStack = true,
  ) {}

  get rows(): RowSet {
    return this.stage.rows;
  }

  launch(name: string, threads: number, workgroups: Launch["workgroups"], body: (io: Io) => void): Launch {
    const resources: Resource[] = [];
    const program = defineProgram(name, { workgroupSize: threads }, (k) => body(new Io(k, this, resources)));
    return { program: withinBindings(program, resources), resources, workgroups };
  }
}

/** A program's view of its group's data. Each binding is declared when it is first asked for. */
export class Io {
  readonly #declared = new Map<string, BufferRef>();

  constructor(
    readonly k: ProgramBuilder,
    readonly site: Site,
    private readonly resources: Resource[],
  ) {}

  #buffer<E extends ElementType>(
    name: string,
    element: E,
    access: "read" | "read_write",
    held: Resource,
    length?: number,
  ): BufferRef<E> {
    if (!this.#declared.has(name)) {
      this.#declared.set(
        name,
        length ? this.k.buffer(name, element, "read", length) : this.k.buffer(name, element, access),
      );
      this.resources.push(held);
    }
    return this.#declared.get(name) as BufferRef<E>;
  }

  /** Loading matrices from it is far cheaper if it `isSized`, which its first user decides. */
  input<E extends "vec4f" | "vec4u">(name: string, element: E, { isSized = false } = {}): BufferRef<E> {
    const index = this.site.group.inputs.indexOf(name);
    return this.#buffer(
      `input${index}`,
      element,
      "read",
      { kind: "input", index },
      isSized ? this.site.stage.slots[name].bytes / 16 : undefined,
    );
  }

  /** A split's input, bound from near its first column, so that layers which take different columns share a program. */
  slice({ inputs, first }: NodeOf<"split">): Place<"vec4f"> {
    const index = this.site.group.inputs.indexOf(inputs[0]);
    return { buffer: this.#buffer("slice", "vec4f", "read", { kind: "slice", index }), start: first % BINDING_FLOATS };
  }

  output<E extends "f32" | "u32" | "vec4f">(name: string, element: E): Place<E> {
    const buffer = this.#buffer("outputs", element, "read_write", { kind: "outputs" });
    return { buffer, start: this.site.stage.slots[name].offset / 4 };
  }

  /** A codebook's codes are read a word at a time, which takes fewer instructions in an array of words. */
  matrix(
    owner: Node & { readonly weight: Weight; readonly stack?: readonly Node[] },
    part: number,
  ): BufferRef<"vec4u" | "u32"> {
    const node = this.site.group.nodes.findIndex(({ name }) => name === owner.name);
    const element = layoutOfWeight(owner.weight)?.codes.kind === "codebook" ? "u32" : "vec4u";
    return this.#buffer(`weights${node}`, element, "read", {
      kind: "matrix",
      node,
      count: owner.stack?.length ?? 1,
      part,
    });
  }

  /** For a weight whose format has one. */
  codebook({ format }: Weight): BufferRef<"vec4u"> {
    const codebook = codebookFor({ format }) as Codebook;
    return this.#buffer(`codebook_${format}`, "vec4u", "read", { kind: "codebook", codebook });
  }

  vector({ name }: Weight): Place<"vec4f"> {
    const start = vectorsOf(this.site.group).find(({ weight }) => weight.name === name)?.start as number;
    return { buffer: this.#buffer("vectors", "vec4f", "read", { kind: "vectors" }), start };
  }

  cache<E extends "vec4f" | "vec2u" | "u32">(element: E): BufferRef<E> {
    const writes = this.site.group.nodes.some((node) => node.op === "kv_write");
    return this.#buffer("cache", element, writes ? "read_write" : "read", { kind: "cache" });
  }

  /** The group's recurrent state: sequence after sequence, with no padding. */
  get state(): BufferRef<"u32"> {
    return this.#buffer("state", "u32", "read_write", { kind: "state" });
  }

  /** Memory that passes from one launch of a group to the next. */
  scratch<E extends ElementType>(element: E, access: "read" | "read_write", bytes: number): BufferRef<E> {
    return this.#buffer("scratch", element, access, { kind: "scratch", bytes });
  }

  get step(): BufferRef<"vec4u"> {
    return this.#buffer("batch", "vec4u", "read", { kind: "step" });
  }

  get results(): BufferRef<"atomic<u32>"> {
    return this.#buffer("results", "atomic<u32>", "read_write", { kind: "results" });
  }

  /** Fails the step if `condition` holds. */
  flagNonFinite(condition: Expr<"bool">): void {
    this.k.if(condition, () => this.results.atomicStore(this.site.results.nonFinite, 1));
  }
}
