import type { Engine, Executor } from "@plumbline/executor";
import type { Graph } from "@plumbline/ir";
import { buildModel } from "../checkpoint/build.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { CHUNK_TOKENS } from "../compare/chunks.js";
import type { Tensor, Tensors } from "../formats/tensor.js";
import type { QuantizeOptions } from "./options.js";

export interface Trial {
  /** Tensors that take the place of the checkpoint's own. */
  readonly changed?: readonly Tensor[];
  /** Values to make readable, beside the logits. */
  readonly outputs?: readonly string[];
}

/** By name, a value's rows for every token of some passages. */
export type Values = ReadonlyMap<string, Float32Array>;

/** Runs a checkpoint, as it is or with changes, with no rounding but that of its weights. */
export class Trials {
  /** The most tokens in a run. */
  readonly context: number;
  readonly graph: Graph;
  /** The weights as the graph names them. */
  readonly tensors: ReadonlyMap<string, Tensor>;

  constructor(
    readonly checkpoint: Checkpoint,
    readonly executor: Executor,
    readonly options: Pick<QuantizeOptions, "threads" | "signal" | "onProgress" | "onNotice">,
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
    return this.#use({ ...graph, outputs: [...graph.outputs, ...outputs] }, tensors, use);
  }

  /** The outputs of a part of the graph, which receives some of the `known` values. They reuse `spare` arrays that fit. */
  async values(
    graph: Graph,
    passages: readonly (readonly number[])[],
    known: Values,
    spare: Float32Array[] = [],
  ): Promise<Values> {
    const tokens = passages.flat().length;
    const outputs = graph.nodes.filter(({ name }) => graph.outputs.includes(name));
    const received = graph.nodes.filter(({ name }) => known.has(name));
    const take = (length: number): Float32Array => {
      const index = spare.findIndex((array) => array.length === length);
      return index < 0 ? new Float32Array(length) : spare.splice(index, 1)[0];
    };
    const found = new Map(outputs.map(({ name, width }) => [name, take(tokens * width)]));
    if (outputs.length === 0) return found;
    return this.#use(graph, this.tensors, async (engine) => {
      let row = 0;
      for (const passage of passages) {
        const inputs = Object.fromEntries(
          received.map(({ name, width }) => [
            name,
            known.get(name)?.subarray(row * width, (row + passage.length) * width) as Float32Array,
          ]),
        );
        for await (const { rows, values } of engine.evaluate(passage, { inputs, signal: this.options.signal })) {
          for (const { name, width } of outputs) found.get(name)?.set(values[name], row * width);
          row += rows;
        }
      }
      return found;
    });
  }

  async #use<Result>(graph: Graph, tensors: Tensors, use: (engine: Engine) => Promise<Result>): Promise<Result> {
    const { context } = this;
    const engine = await this.executor.load(
      graph,
      ({ name }, firstRow, rowCount) => (tensors.get(name) as Tensor).read(firstRow, rowCount),
      { numerics: "exact", context, threads: this.options.threads, signal: this.options.signal },
    );
    return use(engine).finally(() => engine.dispose());
  }
}
