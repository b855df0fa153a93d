import type { Packing } from "../packing.js";

/** The first `length` bytes of a buffer, which goes back and forth and has room for the rows in either form. */
interface Filled {
  readonly buffer: ArrayBuffer;
  readonly length: number;
}

export interface Request extends Filled {
  readonly type: "pack";
  readonly packing: Packing;
  readonly rows: number;
}

export interface Answers {
  readonly pack: Filled;
}
