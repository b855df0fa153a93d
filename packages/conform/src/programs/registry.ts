import type { Program, ProgramInput } from "@plumbline/ir";
import { ConformError } from "../errors.js";
import {
  type BackendDefinition,
  defineBackend,
  type ProgramBackend,
  type RawOutputs,
  referenceBackend,
  wasmBackend,
} from "./backend.js";
import { DEFAULT_TIMEOUT_MS, withDeadline } from "./deadline.js";

const registry = new Map([[referenceBackend.name, referenceBackend]]);

/** A name is held once: registering it again keeps its place in the order, with the latest backend. */
export function registerBackend(definition: BackendDefinition): ProgramBackend {
  const backend = defineBackend(definition);
  if (backend.name === referenceBackend.name && backend !== referenceBackend) {
    throw new ConformError("bad-backend", 'The name "reference" belongs to the interpreter.', "choose another name.");
  }
  registry.set(backend.name, backend);
  return backend;
}

/** `reference`, then the others in the order of registration, and last `wasm`, the program compiled for the CPU. */
export function backendRegistry(): ProgramBackend[] {
  return [...registry.values(), ...(registry.has(wasmBackend.name) ? [] : [wasmBackend])];
}

export type BackendResult =
  | ({ readonly ok: true; readonly error?: undefined } & RawOutputs)
  | { readonly ok: false; readonly error: Error; readonly outputs?: undefined; readonly byteLength?: undefined };

export interface BackendOptions {
  /** In place of the registry. */
  readonly backends?: readonly BackendDefinition[];
  /** How long to wait for each backend; a minute by default. */
  readonly timeoutMs?: number;
}

/**
 * Runs a program on each backend in turn, and hands over each result or error. If the handler throws, as a failed
 * assertion does, the other backends still run, and then its first error is thrown.
 */
export async function withEveryBackend(
  program: Program,
  inputs: readonly ProgramInput[],
  handler: (name: string, result: BackendResult) => unknown,
  { backends = backendRegistry(), timeoutMs = DEFAULT_TIMEOUT_MS }: BackendOptions = {},
): Promise<void> {
  const thrown: unknown[] = [];
  for (const backend of backends.map(defineBackend)) {
    const result = await withDeadline(backend.name, timeoutMs, backend.runWithByteLength(program, inputs)).then(
      ({ outputs, byteLength }): BackendResult => ({ ok: true, outputs, byteLength }),
      (error): BackendResult => ({ ok: false, error: error instanceof Error ? error : new Error(String(error)) }),
    );
    try {
      await handler(backend.name, result);
    } catch (error) {
      thrown.push(error);
    }
  }
  if (thrown.length > 0) throw thrown[0];
}
