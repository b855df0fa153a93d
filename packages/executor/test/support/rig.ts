import type { Backend, Runner, Step, StepResult } from "../../src/backend/backend.js";
import type { FallbackEvent } from "../../src/cascade/fallback.js";
import type { Backends } from "../../src/cascade/placement.js";
import { Engine, type EngineOptions, type GenerateResult } from "../../src/engine/engine.js";
import type { Plan } from "../../src/plan/plan.js";
import { referenceBackend } from "../../src/reference/backend.js";
import { asRemote } from "./remote.js";
import { type TinyModel, tinyModel } from "./tiny-model.js";

/** Small enough that a step takes well under a millisecond. */
export const microModel = tinyModel({ width: 16, hidden: 16, layers: 1, heads: 2, kvHeads: 1, headDim: 8 });

export interface Script {
  readonly depth?: number;
  /** Whether its runners have `remote`. */
  readonly remote?: boolean;
  readonly mostRows?: number;
  readonly fewRows?: number;
  readonly stepRows?: Backend["stepRows"];
  readonly kernels?: Backend["kernels"];
  /** The bytes that it says it has room for. */
  readonly room?: number;
  /** Runs before each load. */
  onLoad?(plan: Plan): void | Promise<void>;
  /** Takes the place of computing a step. */
  answer?(step: Step): StepResult;
  /** Runs as each step settles, and can make it fail or hang. `index` counts over all runners. */
  onStep?(index: number, step: Step): void | Promise<void>;
}

export interface ScriptedBackend extends Backend {
  readonly steps: Step[];
  /** Runners loaded and not yet disposed of. */
  readonly resident: Set<Runner>;
}

/** The reference backend under another name, with its steps logged and faults injected. */
export function scripted(name: Backend["name"], script: Script = {}): ScriptedBackend {
  const { depth = 4, stepRows = { tokens: 24, outputs: 8 }, kernels = referenceBackend.kernels } = script;
  const steps: Step[] = [];
  const resident = new Set<Runner>();
  const load: Backend["load"] = async (plan, read, options) => {
    await script.onLoad?.(plan);
    const inner = await referenceBackend.load(plan, read, options);
    let previous: Promise<unknown> = Promise.resolve();
    const runner: Runner = {
      plan,
      depth,
      fewRows: script.fewRows,
      mostRows: () => script.mostRows ?? Number.POSITIVE_INFINITY,
      step(step) {
        const index = steps.push(structuredClone(step)) - 1;
        const settled = Promise.allSettled([script.answer?.(step) ?? inner.step(step), previous]).then(
          async ([outcome]): Promise<StepResult> => {
            if (outcome.status === "rejected") throw outcome.reason;
            await script.onStep?.(index, steps[index]);
            return outcome.value;
          },
        );
        previous = settled;
        return settled;
      },
      dispose() {
        resident.delete(runner);
        return inner.dispose();
      },
    };
    resident.add(runner);
    return script.remote ? asRemote(runner) : runner;
  };
  return { ...referenceBackend, name, kernels, stepRows, steps, resident, load };
}

export interface Rig {
  readonly engine: Engine;
  readonly gpu: ScriptedBackend;
  readonly cpu: ScriptedBackend;
  readonly events: FallbackEvent[];
  readonly notices: string[];
  readonly device: { present: boolean; probes: number; abandoned: boolean };
}

export interface RigOptions extends EngineOptions {
  readonly model?: TinyModel;
  readonly gpu?: Script;
  readonly cpu?: Script;
}

/** An engine that starts on a scripted GPU and falls back to a scripted CPU. */
export async function rig({ model = microModel, ...options }: RigOptions = {}): Promise<Rig> {
  const gpu = scripted("gpu", options.gpu);
  const cpu = scripted("cpu", { depth: 2, stepRows: { tokens: 16, outputs: 4 }, ...options.cpu });
  const events: FallbackEvent[] = [];
  const notices: string[] = [];
  const measureRoom = async (most: number): Promise<number> => Math.min(most, options.gpu?.room ?? most);
  const device = { present: true, probes: 0, abandoned: false };
  const abandon = (): void => {
    device.abandoned = true;
  };
  const backends: Backends = {
    startOnGpu: true,
    hostName: "cpu",
    host: async () => cpu,
    async gpu() {
      device.probes++;
      return device.present ? { backend: gpu, measureRoom, isLost: () => false, abandon } : undefined;
    },
    report: (event) => void events.push(event),
    notify: (notice) => void notices.push(notice),
  };
  const engine = await Engine.load(backends, model.graph, model.read, { numerics: "exact", context: 128, ...options });
  return { engine, gpu, cpu, events, notices, device };
}

export async function drain(
  stream: AsyncGenerator<number, GenerateResult>,
  onToken?: (count: number) => void | Promise<void>,
): Promise<GenerateResult & { tokens: number[] }> {
  const tokens: number[] = [];
  for (;;) {
    const next = await stream.next();
    if (next.done) return { ...next.value, tokens };
    tokens.push(next.value);
    await onToken?.(tokens.length);
  }
}

export function rowsOf(steps: readonly Step[]): number {
  return steps.flatMap((step) => step.spans).reduce((sum, span) => sum + span.tokens.length, 0);
}

export function pause(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
