import { ExecutorError } from "@plumbline/executor";
import { LlmError } from "../base/errors.js";
import { asGeneration } from "../generation/generation.js";
import type { GenerateOptions } from "../generation/options.js";
import type { Generation } from "../generation/result.js";
import { parseOutput } from "../grammar/schema.js";
import type { Model, PreparedPrompt } from "../runtime/model.js";
import { Connection, type StartWorker } from "./connection.js";
import { MEMBERS, type Members } from "./members.js";

/** A `Model` that lives in a worker. Its `executor` cannot be reached from the page, and reading it is an error. */
export interface WorkerModel extends Model {
  /** Destroys the model's `GPUDevice`, if it has one, so that you can see how your page takes a lost GPU. */
  destroyDevice(): Promise<void>;
}

function generationOf(connection: Connection, name: keyof Members, args: unknown[]): Generation {
  return asGeneration((onEnd) =>
    connection.stream(name, args, async (result) => {
      // The worker had only the JSON Schema. A Standard Schema's own checks and transforms are code, and run here.
      const schema = "object" in result && (args[1] as GenerateOptions).schema;
      onEnd(schema ? { ...result, object: await parseOutput(schema, result.text) } : result);
    }),
  );
}

/** A prepared prompt cannot cross, so each of its answers is a request of its own. */
async function prepare(model: Model, ...[input, options]: Parameters<Model["prepare"]>): Promise<PreparedPrompt> {
  const isChat = Array.isArray(input) && typeof input[0] !== "number";
  const tokens = isChat || typeof input === "string" ? await model.tokenize(input, options) : [...(input as number[])];
  const start: PreparedPrompt["start"] = (changes) =>
    isChat ? model.chat(input, { ...options, ...changes }) : model.generate(tokens, { ...options, ...changes });
  // The worker words the refusal.
  if (tokens.length > model.contextLength) await start().next();
  return { tokens, start };
}

function proxyOf(connection: Connection): WorkerModel {
  const proxy = {};
  for (const [name, kind] of Object.entries(MEMBERS) as [keyof Members, string][]) {
    const methods: Record<string, (...args: unknown[]) => unknown> = {
      promise: (...args) => connection.call(name, args),
      stream: (...args) => connection.stream(name, args),
      generation: (...args) => generationOf(connection, name, args),
    };
    if (name === "load" || name === "dispose") continue;
    const get = (): unknown => (kind === "value" ? connection.values[name] : methods[kind]);
    Object.defineProperty(proxy, name, { get, configurable: true });
  }
  return Object.defineProperties(proxy as WorkerModel, {
    dispose: {
      configurable: true,
      async value(): Promise<void> {
        // Ending the worker frees everything, so there is no failure to report.
        await connection.call("dispose", []).catch(() => {});
        connection.close(new ExecutorError("disposed", "The model has been disposed of.", "load it again."));
      },
    },
    prepare: { value: (...args: Parameters<Model["prepare"]>) => prepare(proxy as Model, ...args) },
    executor: {
      get(): never {
        const problem = "This model's executor is in its worker, where the page cannot reach it.";
        throw new LlmError("wrong-task", problem, "load the model with loadModel to use its executor.");
      },
    },
  });
}

/** Starts a worker that runs `hostModel`, and loads a model there. If that fails, the worker is ended. */
export async function connectModel(start: StartWorker, ...args: Parameters<Members["load"]>): Promise<WorkerModel> {
  const connection = new Connection(start);
  try {
    await connection.call("load", args);
  } catch (error) {
    connection.close(error as Error);
    throw error;
  }
  return proxyOf(connection);
}
