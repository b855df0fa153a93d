import type { NodeOf, Rope, Weight } from "@plumbline/ir";
import type { Group, PlannedNode, Stage } from "../../plan/plan.js";
import { residentKey } from "../addresses.js";
import { OWN_COLUMNS, ownBytes, ropeKey, rowBytesOf, sharedBytes, stateBytes, temporariesOf } from "../values.js";
import type { Address, Exports } from "../wasm.js";
import type { Bank } from "./bank.js";

/** Where a value's rows are. Only `Site.window` changes it. */
export interface Place {
  at: Address;
  rowBytes: number;
}

/** Where a group runs, as one thread sees it: all that a kernel needs to bind its nodes to addresses. */
export class Site {
  readonly wasm: Exports;
  readonly #temporaries = new Map<string, Place>();

  /** The temporaries in `own` are this thread's alone, and have room for only `FEW_ROWS` rows, or for a `window`. */
  constructor(
    readonly bank: Bank,
    private readonly nodes: ReadonlyMap<string, PlannedNode>,
    private readonly stage: Stage,
    private readonly group: Group,
    /** For each sequence, the token that was last sampled. */
    readonly lastSampled: Int32Array,
    own: readonly PlannedNode[] = [],
  ) {
    this.wasm = bank.wasm;
    let sharedAt = bank.workspace.temporariesAt;
    let ownAt = bank.scratch + bank.workspace.scratchBytes;
    for (const node of temporariesOf(group)) {
      this.#temporaries.set(node.name, { at: own.includes(node) ? ownAt : sharedAt, rowBytes: rowBytesOf(node) });
      sharedAt += sharedBytes(node, stage.maxRows);
      ownAt += ownBytes(node, stage.maxRows);
    }
  }

  owning(temporaries: readonly PlannedNode[]): Site {
    return new Site(this.bank, this.nodes, this.stage, this.group, this.lastSampled, temporaries);
  }

  node(name: string): PlannedNode {
    return this.nodes.get(name) as PlannedNode;
  }

  readersOf(name: string): PlannedNode[] {
    return [...this.nodes.values()].filter(({ inputs }) => inputs.includes(name));
  }

  place(name: string): Place {
    const slot = this.stage.slots[name];
    return (
      this.#temporaries.get(name) ?? {
        at: this.bank.workspace.buffers[slot.buffer] + slot.offset,
        rowBytes: rowBytesOf(this.node(name)),
      }
    );
  }

  /**
   * For those of `nodes` that are temporaries, which must be this thread's own: a function that moves their places, so
   * that their room holds `rows` rows from `column` on. It returns how many columns that is.
   */
  window(nodes: readonly PlannedNode[]): (rows: number, column: number) => number {
    const own = nodes.filter(({ name }) => this.#temporaries.has(name));
    const places = own.map(({ name }) => this.place(name));
    const rooms = places.map(({ at }) => at);
    const bytes = Math.min(...own.map((node) => ownBytes(node, this.stage.maxRows)));
    return (rows, column) => {
      const columns = OWN_COLUMNS * Math.floor(bytes / (4 * OWN_COLUMNS * rows));
      for (let index = 0; index < places.length; index++) {
        places[index].at = rooms[index] - 4 * column;
        places[index].rowBytes = 4 * columns;
      }
      return columns;
    };
  }

  tiles(weight: Weight): Address {
    return this.bank.map.residents[residentKey(weight, "tiles")].at;
  }

  /** A kernel's copy for a weight's format. */
  kernelFor<Name extends "expand" | "f32_times" | "int8_times">(
    name: Name,
    { format }: Weight,
  ): Exports[`${Name}_q4_0`] {
    const { wasm } = this;
    const described = this.bank.workspace.layouts[format];
    const kernel = Reflect.get(wasm, `${name}_${described?.copy ?? format}` as string);
    if (!described) return kernel;
    return (...operands: number[]) => {
      wasm.useDescriptor(described.at);
      kernel(...operands);
    };
  }

  vector(weight: Weight): Address {
    return this.bank.map.residents[residentKey(weight, "f32")].at;
  }

  turns(rope: Rope): Address {
    return this.bank.workspace.turns[ropeKey(rope)].at;
  }

  /** A recurrent state, with a row for each sequence. */
  state(node: NodeOf<"state_snapshot"> & PlannedNode): Place {
    return { at: this.bank.map.states[node.name], rowBytes: stateBytes(node) };
  }

  /** A cache's pool, and where its first head would be in a page at offset 0. */
  cache(name: string): { readonly pool: number; readonly at: Address } {
    const { pool, offset } = this.bank.map.caches[name];
    return { pool, at: this.bank.map.pagesAt + offset };
  }
}

export function cell({ at, rowBytes }: Place, row: number, column = 0): Address {
  return at + row * rowBytes + 4 * column;
}
