const REFUSAL = /WebAssembly\.\w+\(\): (?:could not allocate memory|Out of memory[\w :]*)/;

/**
 * The problem and the fix, if an error or one of its causes is V8's refusal to make a WebAssembly memory. It says the
 * same when memory is short as when address space is, and only the second can stop a tiny model.
 */
export function wasmMemoryFailure(error: unknown): { problem: string; fix: string } | undefined {
  if (!(error instanceof Error)) return undefined;
  const refusal = error.message.match(REFUSAL)?.[0];
  if (!refusal) return wasmMemoryFailure(error.cause);
  const problem = `There is not enough address space or memory (${refusal}). Each WebAssembly memory reserves about 10 GB of address space, however little it holds.`;
  const first =
    "process" in globalThis
      ? "lift any limit on address space (`ulimit -v unlimited`), or set NODE_OPTIONS=--disable-wasm-trap-handler"
      : "dispose of other models, or close other tabs";
  return { problem, fix: `${first}; failing that, use a smaller model or a shorter context.` };
}
