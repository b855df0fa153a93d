import { ProgramError } from "./program.js";

/** What `validateProgram` and `parseProgram` accept. A device may allow less. */
export const PROGRAM_LIMITS = {
  /** Characters of JSON. */
  textLength: 64 * 2 ** 20,
  nameLength: 128,
  buffers: 64,
  binding: 999,
  /** Statements and expressions together. An expression counts once for each use. */
  nodes: 1_000_000,
  /** Blocks within blocks. With `expressionDepth`, this stays within what Dawn's parser takes. */
  blockDepth: 24,
  expressionDepth: 72,
  invocations: 1024,
  /** In each dimension. */
  workgroups: 65_535,
  /** Of all workgroup memory together, and of each uniform buffer. */
  fixedBytes: 65_536,
} as const;

export function expectWithin(limit: keyof typeof PROGRAM_LIMITS, found: number): void {
  if (found <= PROGRAM_LIMITS[limit]) return;
  throw new ProgramError(
    "limit-exceeded",
    `The program reaches ${found} against the limit "${limit}" of ${PROGRAM_LIMITS[limit]}.`,
    limit === "expressionDepth" ? "hold part of the expression in a let." : "make it smaller, or split it in two.",
  );
}
