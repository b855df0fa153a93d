import type { Graph, Program } from "@plumbline/ir";
import { untilAborted } from "@plumbline/vocab/internal";
import type { Backend, Runner } from "../backend/backend.js";
import { loadCodebooksOf } from "../backend/weight-bytes.js";
import { readerOf, type WeightSource } from "../backend/weight-source.js";
import { expectInput } from "../base/checks.js";
import { ExecutorError } from "../base/errors.js";
import type { ComputeOp, RunOptions } from "../cascade/compute-op.js";
import { describeFallback, type FallbackEvent, fallbackOf } from "../cascade/fallback.js";
import type { Backends, GpuLease } from "../cascade/placement.js";
import { type Memory, memoryOf, Sizing, type SizingOptions } from "../cascade/sizing.js";
import { Engine, type EngineOptions } from "../engine/engine.js";
import type { CheckRequest } from "../gpu/check/strike.js";
import type { Plan } from "../plan/plan.js";
import type { StepProfile } from "../profile/profile.js";
import type { Dispatch } from "../programs/chain.js";
import type { ProgramInputs, ProgramOutputs } from "../programs/ops.js";
import { adapterName, type GpuContext, probeGpu } from "../webgpu/context.js";
import { Device } from "../webgpu/device.js";
import { measureRoom } from "../webgpu/room.js";
import { checkWatchdog, DEFAULT_WATCHDOG_MS } from "../webgpu/watchdog.js";

const BACKEND_CHOICES = ["auto", "gpu", "cpu", "reference"] as const;
export type BackendChoice = (typeof BACKEND_CHOICES)[number];

export interface ExecutorOptions {
  /** `auto`, the default, passes over software adapters. `gpu` accepts them, and fails if there is no adapter. */
  readonly backend?: BackendChoice;
  /** Anything shaped like `navigator.gpu`, to use in its place. */
  readonly gpu?: GPU;
  /** How long the GPU may give no answer before it counts as hung: by default 30,000. */
  readonly watchdogMs?: number;
  /** Told whenever work leaves the GPU. Without it, that is a notice. */
  readonly onFallback?: (event: FallbackEvent) => void;
  /** Takes the lines that would go to stderr, the first of which says which path was taken and why. */
  readonly onNotice?: (notice: string) => void;
}

/** Runs work on the GPU when there is one that works, and on the CPU otherwise. */
export class Executor {
  readonly #options: ExecutorOptions;
  readonly #backend: BackendChoice;
  readonly #watchdogMs: number;
  readonly #engines = new Set<Engine>();
  readonly #disposal = new AbortController();
  #device: Device | undefined;
  #probing: Promise<void> | undefined;
  #reason: string;

  private constructor(options: ExecutorOptions) {
    const { backend = "auto", watchdogMs = DEFAULT_WATCHDOG_MS } = options;
    expectInput(BACKEND_CHOICES.includes(backend), "backend", backend, `one of ${BACKEND_CHOICES.join(", ")}`);
    checkWatchdog(watchdogMs);
    this.#options = options;
    this.#backend = backend;
    this.#watchdogMs = watchdogMs;
    this.#reason = `the ${backend} backend was asked for`;
  }

  /** Probes for a GPU once. Only the `gpu` backend fails for want of one. */
  static async create(options: ExecutorOptions = {}): Promise<Executor> {
    const executor = new Executor(options);
    if (!(await executor.reprobe()) && options.backend === "gpu") {
      throw new ExecutorError(
        "no-gpu",
        `The gpu backend was asked for, but ${executor.#reason}.`,
        'choose `backend: "auto"`, or run where there is WebGPU.',
      );
    }
    return executor.#announced();
  }

  /** Never touches WebGPU. */
  static cpuOnly(options: Pick<ExecutorOptions, "onNotice"> = {}): Executor {
    return new Executor({ onNotice: options.onNotice, backend: "cpu" }).#announced();
  }

  /** False once the device is lost or has hung. */
  get hasGpu(): boolean {
    return this.#liveDevice !== undefined;
  }

  get gpuContext(): GpuContext | undefined {
    return this.#liveDevice?.context;
  }

  /** Tries for a new device unless there is a live one, and says whether there is one now. */
  async reprobe(): Promise<boolean> {
    this.#disposal.signal.throwIfAborted();
    if (!this.hasGpu && (this.#backend === "auto" || this.#backend === "gpu")) {
      this.#probing ??= this.#probe().finally(() => {
        this.#probing = undefined;
      });
      await this.#probing;
    }
    return this.hasGpu;
  }

  /** Tries the GPU, and after any failure reports it and runs the CPU's path. A program's is WebAssembly. */
  run<Input, Output>(op: ComputeOp<Input, Output>, input: Input, options?: RunOptions): Promise<Output>;
  run(
    program: Program,
    inputs: ProgramInputs,
    options?: RunOptions & Pick<Dispatch, "workgroups">,
  ): Promise<ProgramOutputs>;
  async run(
    work: ComputeOp<unknown, unknown> | Program,
    input: unknown,
    { workgroups, ...options }: RunOptions & Pick<Dispatch, "workgroups"> = {},
  ): Promise<unknown> {
    const disposal = this.#disposal.signal;
    const signal = options.signal ? AbortSignal.any([options.signal, disposal]) : disposal;
    const op: ComputeOp<unknown, unknown> =
      "body" in work ? (await import("../programs/ops.js")).programOp(work, { workgroups }) : work;
    signal.throwIfAborted();
    op.validate?.(input);
    const device = this.#liveDevice;
    if (device) {
      try {
        const attempt = device.attempt(() => op.gpu(device.context, input), this.#watchdogMs);
        return await untilAborted(attempt, options.signal);
      } catch (error) {
        signal.throwIfAborted();
        this.#report(fallbackOf(op.name, error));
      }
    }
    return untilAborted(op.cpu(input, { ...options, signal }), options.signal);
  }

  /** Makes a graph's weights resident. `read` is called again whenever the model moves to another backend. */
  async load(graph: Graph, read: WeightSource, options: EngineOptions = {}): Promise<Engine> {
    const disposal = this.#disposal.signal;
    const signal = options.signal ? AbortSignal.any([options.signal, disposal]) : disposal;
    signal.throwIfAborted();
    const backends: Backends = {
      startOnGpu: this.hasGpu || this.#backend === "gpu",
      hostName: this.#backend === "reference" ? "reference" : "cpu",
      host: () => this.#hostBackend(options.threads),
      gpu: () => this.#lease(options.check ?? true),
      report: (event) => this.#report(event),
      notify: (notice) => this.#notify(notice),
    };
    await loadCodebooksOf(graph);
    const settings = { ...options, signal, watchdogMs: options.watchdogMs ?? this.#watchdogMs };
    const engine: Engine = await Engine.load(backends, graph, readerOf(read), settings, () =>
      this.#engines.delete(engine),
    );
    this.#engines.add(engine);
    if (signal.aborted) await engine.dispose();
    signal.throwIfAborted();
    return engine;
  }

  /** The plan that `load` would start with, and the memory that it needs. No weight is read. */
  async plan(graph: Graph, options: SizingOptions = {}): Promise<{ plan: Plan; memory: Memory }> {
    await loadCodebooksOf(graph);
    const sizing = new Sizing(graph, options);
    const [lease, host] = await Promise.all([this.#lease(false), this.#hostBackend(undefined)]);
    const plan = lease ? sizing.planFor(lease.backend, { host }) : sizing.planFor(host);
    return { plan, memory: memoryOf(plan) };
  }

  /** Loads that plan, with no check and no fallback, and measures the time and the bytes of its kernels. */
  async profile(
    graph: Graph,
    read: WeightSource,
    options: SizingOptions & Pick<EngineOptions, "threads" | "signal" | "onProgress"> = {},
  ): Promise<StepProfile[]> {
    expectInput(this.#backend !== "reference", "backend", this.#backend, "the GPU or the CPU, for a profile");
    expectInput(!options.cpuExperts, "cpuExperts", options.cpuExperts, "0, since a profile is of one backend");
    await loadCodebooksOf(graph);
    const sizing = new Sizing(graph, options);
    expectInput(!sizing.offload, "gpuLayers", options.gpuLayers, "all of them, since a profile is of one backend");
    const { profileSteps } = await import("../profile/profile.js");
    const backend = (await this.#lease(false))?.backend ?? (await this.#hostBackend(options.threads));
    const runner = await backend.load(sizing.planFor(backend), readerOf(read), options);
    return profileSteps(runner as Required<Runner>, options.signal).finally(() => runner.dispose());
  }

  /** Disposes of its engines and destroys the device. A process can exit without it. */
  async dispose(): Promise<void> {
    this.#disposal.abort(new ExecutorError("disposed", "The executor has been disposed of.", "create another."));
    await Promise.all([this.#probing, ...[...this.#engines].map((engine) => engine.dispose())]);
    this.#device?.destroy();
    this.#device = undefined;
  }

  get #liveDevice(): Device | undefined {
    return this.#device?.trouble === undefined ? this.#device : undefined;
  }

  async #probe(): Promise<void> {
    const probe = await probeGpu({ gpu: this.#options.gpu, acceptSoftware: this.#backend === "gpu" });
    if (probe.context) this.#device = new Device(probe.context);
    else this.#reason = probe.reason;
  }

  async #lease(checks: boolean): Promise<GpuLease | undefined> {
    const { gpuBackend, loadChecked } = await import("./checked-gpu.js");
    await this.reprobe();
    const device = this.#liveDevice;
    if (!device) return undefined;
    const backend = gpuBackend(device.context);
    // A caller's `gpu` can be anything, whatever its adapter says, so no verdict is kept for it.
    const adapter = this.#options.gpu ? undefined : device.context.adapter;
    const gpu = { backend, adapter, notify: (notice: string) => this.#notify(notice) };
    const checked = checks && { loadChecked: (plan: Plan, request: CheckRequest) => loadChecked(plan, request, gpu) };
    return {
      backend,
      ...checked,
      measureRoom: (most) => measureRoom(device.context.device, most),
      isLost: () => device.isLost,
      abandon: () => device.abandon(),
    };
  }

  async #hostBackend(threads: number | undefined): Promise<Backend> {
    if (this.#backend === "reference") return (await import("./checked-gpu.js")).referenceBackend;
    const { cpuBackend } = await import("../cpu/backend.js");
    return cpuBackend({ threads, onNotice: (notice) => this.#notify(notice) });
  }

  #announced(): this {
    const context = this.gpuContext;
    if (context) this.#notify(`Running on the GPU: ${adapterName(context.adapter)}.`);
    else this.#notify(`Running on the CPU: ${this.#reason}.`);
    return this;
  }

  #report(event: FallbackEvent): void {
    if (this.#options.onFallback) this.#options.onFallback(event);
    else this.#notify(describeFallback(event));
  }

  #notify(notice: string): void {
    if (this.#options.onNotice) this.#options.onNotice(notice);
    else console.error(`plumbline: ${notice}`);
  }
}
