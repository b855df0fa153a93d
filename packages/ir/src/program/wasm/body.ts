import { at, CONTROL, I32, i32, unsignedLeb, V128 } from "./instructions.js";
import type { WasmFunction } from "./module.js";

type LocalType = "i32" | "v128";

/** Code between two points at which a workgroup's invocations meet. It runs for each quad in turn. */
interface Phase {
  readonly bytes: number[];
  /** Locals that an earlier phase made. */
  readonly inherited: Set<Local>;
  readonly written: Set<Local>;
}

export class Local {
  constructor(
    readonly type: LocalType,
    readonly index: number,
    /** Where it was made. With none, the whole workgroup shares it; otherwise each quad has its own. */
    readonly phase?: Phase,
  ) {}
}

/** Instructions in the order in which they run. A local stands for reading it. */
export type Code = number | Local | readonly Code[];

const SPILLS = { i32: [I32.load, I32.store], v128: [V128.load, V128.store] } as const;
const SLOT_BYTES = 16;
const PARAMETERS = 5;

/**
 * The function that runs one workgroup, as it is being written. Invocations run four at a time, as a quad, one in each
 * SIMD lane. A barrier ends one loop over the quads and starts the next, and what a quad carries across waits in its frame.
 */
export class Body {
  /** The address of the dispatch's table. */
  readonly table: Local = new Local("i32", 0);
  /** The address of this thread's own memory. */
  readonly scratch: Local = new Local("i32", 1);
  readonly position: readonly Local[] = [2, 3, 4].map((index) => new Local("i32", index));
  /** The index of the running quad's first invocation. */
  readonly firstLane: Local;

  readonly #types: LocalType[] = [];
  readonly #free: Record<LocalType, number[]> = { i32: [], v128: [] };
  readonly #live: Local[] = [];
  readonly #parts: (Phase | Code[])[] = [];
  readonly #prologue: Code[] = [];
  #phase: Phase;
  #scratchBytes = 0;

  constructor(readonly invocations: number) {
    this.firstLane = this.common(i32(0));
    this.#phase = this.#startPhase();
  }

  /** An i32 that all quads share, which starts as the value of `code`. */
  common(...code: Code[]): Local {
    const local = new Local("i32", this.#newIndex("i32"));
    this.atStart(code, setting(local));
    return local;
  }

  atStart(...code: Code[]): void {
    this.#prologue.push(code);
  }

  /** The offset from `scratch` of some more memory. */
  reserve(bytes: number): number {
    const offset = this.#scratchBytes;
    this.#scratchBytes += SLOT_BYTES * Math.ceil(bytes / SLOT_BYTES);
    return offset;
  }

  emit(...code: Code[]): void {
    const phase = this.#phase;
    flatten(code, phase.bytes, (local) => this.#touch(local));
  }

  set(local: Local, ...code: Code[]): void {
    this.emit(code, setting(local));
    this.#touch(local);
    this.#phase.written.add(local);
  }

  /** A new local, which holds the value of `code`. */
  hold(type: LocalType, ...code: Code[]): Local {
    const local = new Local(type, this.#free[type].pop() ?? this.#newIndex(type), this.#phase);
    this.#live.push(local);
    this.set(local, code);
    return local;
  }

  /** Frees the locals that `write` makes, but for those that it returns. An engine allows only so many. */
  scoped(write: () => readonly (Code | undefined)[]): void {
    const mark = this.#live.length;
    const kept = write();
    for (const local of this.#live.splice(mark)) {
      if (kept.includes(local)) this.#live.push(local);
      else this.#free[local.type].push(local.index);
    }
  }

  /** Lets every quad get this far, and then runs `code` once. It can read only common locals. */
  meet(...code: Code[]): void {
    this.#parts.push(code);
    this.#phase = this.#startPhase();
  }

  finish(): WasmFunction & { readonly scratchBytes: number } {
    const phases = this.#parts.filter((part): part is Phase => "bytes" in part);
    const carried = [...new Set(phases.flatMap(({ inherited }) => [...inherited]))];
    const quadBytes = SLOT_BYTES * Math.ceil(this.invocations / 4);
    const offsets = new Map(carried.map((local) => [local, at(this.reserve(quadBytes))]));
    const { firstLane, scratch } = this;
    const frame = [scratch, firstLane, i32(SLOT_BYTES / 4), I32.mul, I32.add];

    const forEachQuad = ({ bytes, inherited, written }: Phase): Code => [
      [i32(0), setting(firstLane), CONTROL.loop],
      [...inherited].map((local) => [frame, SPILLS[local.type][0], offsets.get(local) as Code, setting(local)]),
      bytes,
      [...written].map((local) => {
        const offset = offsets.get(local);
        return offset ? [frame, local, SPILLS[local.type][1], offset] : [];
      }),
      [firstLane, i32(4), I32.add, setting(firstLane)],
      [firstLane, i32(this.invocations), I32.ltU, CONTROL.brIf, 0, CONTROL.end],
    ];
    const parts = this.#parts.map((part) =>
      "bytes" in part ? (part.bytes.length > 0 ? forEachQuad(part) : []) : part,
    );
    const code: number[] = [];
    flatten([this.#prologue, parts, CONTROL.end], code);
    return { parameters: PARAMETERS, locals: this.#types, code, scratchBytes: this.#scratchBytes };
  }

  #startPhase(): Phase {
    const phase = { bytes: [], inherited: new Set<Local>(), written: new Set<Local>() };
    this.#parts.push(phase);
    return phase;
  }

  #newIndex(type: LocalType): number {
    return PARAMETERS + this.#types.push(type) - 1;
  }

  #touch(local: Local): void {
    if (local.phase && local.phase !== this.#phase) this.#phase.inherited.add(local);
  }
}

export function setting({ index }: Local): number[] {
  return [CONTROL.set, ...unsignedLeb(index)];
}

function flatten(code: Code, bytes: number[], onRead?: (local: Local) => void): void {
  if (typeof code === "number") bytes.push(code);
  else if (code instanceof Local) {
    bytes.push(CONTROL.get, ...unsignedLeb(code.index));
    onRead?.(code);
  } else for (const part of code) flatten(part, bytes, onRead);
}
