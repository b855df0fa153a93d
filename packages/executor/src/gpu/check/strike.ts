import type { Backend, BackendLoadOptions, Runner, WeightReader } from "../../backend/backend.js";
import { ExecutorError, GpuError } from "../../base/errors.js";
import type { Plan } from "../../plan/plan.js";
import type { GpuBackend } from "../backend.js";
import { Uncompiled } from "../pipelines.js";
import type { GpuRunner } from "../runner.js";
import { type Check, prepareCheck } from "./check.js";
import { hasPassed, recordPass, verdictKey } from "./verdicts.js";

/** What the check needs from the model. */
export interface CheckRequest extends BackendLoadOptions {
  readonly read: WeightReader;
  planFor(backend: Backend): Plan;
}

/** What it needs from the GPU. */
export interface CheckedGpu {
  readonly backend: GpuBackend;
  /** Without one, no verdict is read or kept. */
  readonly adapter?: GPUAdapter;
  notify(notice: string): void;
}

/** For each kernel that failed, how. */
type Failures = ReadonlyMap<string, string>;

function describe(failures: Failures): string {
  return [...failures].map(([kernel, problem]) => `This GPU runs the ${kernel} kernel wrongly: ${problem}.`).join(" ");
}

/** A plan that has passed on this adapter before is not run again. */
async function checkOf(runner: GpuRunner, { read, signal }: CheckRequest, adapter?: GPUAdapter): Promise<Check> {
  const key = adapter && verdictKey(adapter, runner);
  if (key && (await hasPassed(key))) return async () => new Map();
  const check = await prepareCheck(runner, read, signal);
  return async () => {
    const failures = await check();
    if (key && failures.size === 0) await recordPass(key);
    return failures;
  };
}

function planWithout(struck: Failures, backend: Backend, { planFor }: CheckRequest): Plan {
  try {
    return planFor({ ...backend, kernels: backend.kernels.filter(({ id }) => !struck.has(id)) });
  } catch (cause) {
    if (!(cause instanceof ExecutorError)) throw cause;
    throw new GpuError("miscompiled", `${describe(struck)} No other kernels can run the model.`, { cause });
  }
}

/** Strikes out each experimental kernel that does not compile, and loads the model again. */
async function loadCompiled(
  plan: Plan,
  request: CheckRequest,
  gpu: CheckedGpu,
  struck: Map<string, string>,
): Promise<[GpuRunner, Check]> {
  try {
    let check!: Check;
    const whileCompiling = async (runner: GpuRunner): Promise<void> => {
      check = await checkOf(runner, request, gpu.adapter);
    };
    return [await gpu.backend.load(plan, request.read, { ...request, whileCompiling }), check];
  } catch (error) {
    if (!(error instanceof Uncompiled)) throw error;
    struck.set(error.kernel, "it does not compile");
    return loadCompiled(planWithout(struck, gpu.backend, request), request, gpu, struck);
  }
}

/**
 * Loads a plan and checks it, and plans again without each kernel that fails, until all
 * pass or the model cannot be planned. It disposes of the runner if it rejects.
 */
export async function loadChecked(plan: Plan, request: CheckRequest, gpu: CheckedGpu): Promise<Runner> {
  const struck = new Map<string, string>();
  let [runner, check] = await loadCompiled(plan, request, gpu, struck);
  try {
    for (;;) {
      const failures = await check();
      if (failures.size === 0) break;
      for (const [kernel, problem] of failures) struck.set(kernel, problem);
      runner = await runner.replan(planWithout(struck, gpu.backend, request));
      check = await checkOf(runner, request, gpu.adapter);
    }
    if (struck.size > 0) gpu.notify(`${describe(struck)} Other kernels run the model instead, perhaps more slowly.`);
    return runner;
  } catch (error) {
    await runner.dispose();
    throw error;
  }
}
