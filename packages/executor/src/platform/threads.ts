/** A worker, as Node and browsers both have it. */
export interface Thread {
  post(message: unknown, transfer?: (ArrayBuffer | MessagePort)[]): void;
  /** Whether it keeps the process from exiting. */
  holdOpen(hold: boolean): void;
  stop(): Promise<void>;
}

export interface ThreadEvents {
  onMessage(message: unknown): void;
  /** It threw, or ended without being stopped. */
  onCrash(cause: Error): void;
}

/** What the CPU backend needs from its platform. */
export interface Threads {
  /** What to do when a worker or the kernels will not start, if this platform has a likely cause. */
  readonly startFix?: string;
  /** How many threads can run at once. */
  parallelism(): number;
  /** Tells apart machines that share a store. */
  processor(): string;
  /** Whether memory can be sent to another thread. */
  sharesMemory(): boolean;
  /** Runs a script, which finds its end of the channel in `port`. */
  start(script: string, events: ThreadEvents): Thread;
  /** Compiles a module that uses relaxed SIMD, and rejects where the engine has none. */
  compileRelaxed(bytes: Uint8Array<ArrayBuffer>): Promise<WebAssembly.Module>;
}
