import type { Engine, Executor } from "@plumbline/executor";
import type { Graph } from "@plumbline/ir";
import { buildModel } from "../checkpoint/build.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { CHUNK_TOKENS } from "../compare/chunks.js";
import type { Tensor } from "../formats/tensor.js";
import type { QuantizeOptions } from "./options.js";

export interface Trial {
  /** Tensors that take the place of the checkpoint's own. */
  readonly changed?: readonly Tensor[];
  /** Values to make readable, beside the logits. */
  readonly outputs?: readonly string[];
}

/** Runs a checkpoint, as it is or with changes, with no rounding but that of its weights. */
export class Trials {
  /** The most tokens in a run. */
  readonly context: number;
  readonly graph: Graph;
  /** The weights as the graph names them. */
  readonly tensors: ReadonlyMap<string, Tensor>;

  constructor(
    readonly checkpoint: Checkpoint,
    private readonly executor: Executor,
    readonly options: Pick<QuantizeOptions, "threads" | "signal" | "onProgress">,
  ) {
    const { config, weights, read } = checkpoint;
    this.context = Math.min(CHUNK_TOKENS, config.maxContext);
    this.graph = buildModel(checkpoint, this.context).graph;
    this.tensors = new Map(
      [...weights].map(([name, { origin, activations, ...weight }]) => [
        name,
        { ...weight, read: (first, count) => read(weight, first, count) },
      ]),
    );
  }

  async run<Result>({ changed = [], outputs = [] }: Trial, use: (engine: Engine) => Promise<Result>): Promise<Result> {
    const { context, checkpoint } = this;
    const tensors = new Map([...this.tensors, ...changed.map((tensor) => [tensor.name, tensor] as const)]);
    const weights = new Map([...tensors].map(([name, { read: _, ...weight }]) => [name, weight]));
    const { graph } = buildModel({ ...checkpoint, weights }, context);
    const engine = await this.executor.load(
      { ...graph, outputs: [...graph.outputs, ...outputs] },
      ({ name }, firstRow, rowCount) => (tensors.get(name) as Tensor).read(firstRow, rowCount),
      { numerics: "exact", context, threads: this.options.threads, signal: this.options.signal },
    );
    return use(engine).finally(() => engine.dispose());
  }
}
