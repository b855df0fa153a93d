import { ExecutorError } from "@plumbline/executor/internal";
import { LlmError } from "../base/errors.js";
import { asGeneration } from "../generation/generation.js";
import type { GenerateOptions } from "../generation/options.js";
import type { Generation } from "../generation/result.js";
import { parseOutput } from "../grammar/schema.js";
import type { Model } from "../runtime/model.js";
import { Connection, type StartWorker } from "./connection.js";
import { MEMBERS, type Members } from "./members.js";
import { copyOf } from "./wire.js";

/** A `Model` that lives in a worker. Its `executor` cannot be reached from the page, and reading it is an error. */
export interface WorkerModel extends Model {
  /** Destroys the model's `GPUDevice`, if it has one, so that you can see how your page takes a lost GPU. */
  destroyDevice(): Promise<void>;
}

function generationOf<Output>(connection: Connection, name: keyof Members, args: unknown[]): Generation<Output> {
  return asGeneration((onEnd) =>
    connection.stream(name, args, async (result) => {
      // The worker had only the JSON Schema. A Standard Schema's own checks and transforms are code, and run here.
      const schema = "object" in result && (args[1] as GenerateOptions).schema;
      onEnd(schema ? { ...result, object: await parseOutput(schema, result.text) } : result);
    }),
  );
}

/** The members that are more than a call in the worker. */
function ownMembers(connection: Connection): Pick<Model, "executor" | "prepare" | "dispose"> {
  return {
    get executor(): never {
      const problem = "This model's executor is in its worker, where the page cannot reach it.";
      throw new LlmError("wrong-task", problem, "load the model with loadModel to use its executor.");
    },
    // Each answer is a request of its own, so that the worker keeps nothing that the page would have to free.
    async prepare(given, options) {
      const input = copyOf(given, (value) => value);
      const tokens = (await connection.call("prepare", [input, options])) as number[];
      const isChat = Array.isArray(input) && typeof input[0] !== "number";
      const [name, prompt] = isChat ? (["chat", input] as const) : (["generate", tokens] as const);
      return { tokens, start: (changes) => generationOf(connection, name, [prompt, { ...options, ...changes }]) };
    },
    async dispose() {
      // Ending the worker frees everything, so there is no failure to report.
      await connection.call("dispose", []).catch(() => {});
      connection.close(new ExecutorError("disposed", "The model has been disposed of.", "load it again."));
    },
  };
}

function proxyOf(connection: Connection): WorkerModel {
  const members = Object.getOwnPropertyDescriptors<object>(ownMembers(connection)) as PropertyDescriptorMap;
  for (const [name, kind] of Object.entries(MEMBERS) as [keyof Members, string][]) {
    const methods: Record<string, (...args: unknown[]) => unknown> = {
      promise: (...args) => connection.call(name, args),
      stream: (...args) => connection.stream(name, args),
      generation: (...args) => generationOf(connection, name, args),
    };
    if (name !== "load") members[name] ??= { get: () => (kind === "value" ? connection.values[name] : methods[kind]) };
  }
  // On the prototype, as a class has them, where nothing that copies or prints the model reads `executor`.
  return Object.create(Object.defineProperties({}, members));
}

/**
 * Starts a worker that runs `hostModel`, and loads a model there. If that fails, the worker is ended. One that lacked the
 * model's family, which it knows from the first bytes that it reads, is followed by one that has it.
 */
export async function connectModel(
  workerWith: (code: readonly string[]) => Promise<StartWorker>,
  ...[source, options]: Parameters<Members["load"]>
): Promise<WorkerModel> {
  const heard: string[] = [];
  for (const code: string[] = []; ; ) {
    const repeats = new Set(heard);
    const onNotice = (notice: string): void => {
      if (repeats.delete(notice)) return;
      heard.push(notice);
      options?.onNotice?.(notice);
    };
    const connection = new Connection(await workerWith(code));
    try {
      await connection.call("load", [
        source,
        typeof options?.onNotice === "function" ? { ...options, onNotice } : options,
      ]);
      return proxyOf(connection);
    } catch (error) {
      connection.close(error as Error);
      if (connection.lacks.every((name) => code.includes(name))) throw error;
      code.push(...connection.lacks);
    }
  }
}
