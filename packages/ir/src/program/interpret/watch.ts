import type { BufferDeclaration } from "../program.js";
import { isAtomic } from "../types.js";
import { EPOCH, type Workgroup } from "./workgroup.js";

/** The accessor that stands for more than one reader. */
const SEVERAL = EPOCH - 1;
/** The one accessor of all read-modify-writes, which therefore never race with each other. */
export const UPDATERS = EPOCH - 2;

/**
 * Finds races and reads of unwritten memory in one buffer, from a stamp of each element's last write and reads.
 * An accessor is a lane or, for a matrix, a number above the lanes that stands for a subgroup.
 */
export class Watch {
  readonly #name: string;
  readonly #isStorage: boolean;
  readonly #canRace: boolean;
  readonly #startsUnwritten: boolean;
  readonly #writes: Float64Array;
  readonly #reads: Float64Array;

  constructor(
    { name, access, element }: BufferDeclaration,
    length: number,
    startsUnwritten: boolean,
    strictAtomics: boolean,
  ) {
    this.#name = name;
    this.#isStorage = access !== "workgroup";
    this.#canRace = !isAtomic(element) || (strictAtomics && access === "workgroup");
    this.#startsUnwritten = startsUnwritten;
    this.#writes = new Float64Array(length);
    this.#reads = new Float64Array(length);
  }

  read(group: Workgroup, lane: number, element: number, accessor: number): void {
    const written = this.#writes[element];
    const unwritten = this.#isStorage ? this.#startsUnwritten && written === 0 : written < group.began;
    if (unwritten) group.report("unwritten-read", lane, element, this.#name);
    if (!this.#canRace) return;

    const epoch = this.#epoch(group);
    if (this.#isUnordered(group, written, epoch, accessor)) group.report("race", lane, element, this.#name);
    const read = this.#reads[element];
    if (!this.#isUnordered(group, read, epoch, accessor)) this.#reads[element] = epoch + accessor;
    else if (read >= epoch) this.#reads[element] = epoch + SEVERAL;
  }

  write(group: Workgroup, lane: number, element: number, accessor: number): void {
    const epoch = this.#epoch(group);
    const races =
      this.#isUnordered(group, this.#writes[element], epoch, accessor) ||
      this.#isUnordered(group, this.#reads[element], epoch, accessor);
    if (races && this.#canRace) group.report("race", lane, element, this.#name);
    this.#writes[element] = epoch + accessor;
  }

  #epoch({ epochs }: Workgroup): number {
    return this.#isStorage ? epochs.storage : epochs.workgroup;
  }

  /** Whether the stamp is someone else's with no barrier since. No barrier orders two workgroups. */
  #isUnordered(group: Workgroup, stamp: number, epoch: number, accessor: number): boolean {
    if (stamp >= epoch) return stamp !== epoch + accessor;
    return this.#isStorage && stamp > 0 && stamp < group.began;
  }
}
