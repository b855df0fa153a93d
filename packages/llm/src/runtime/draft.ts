import { storageOf } from "@plumbline/codecs";
import type { EngineOptions, Executor } from "@plumbline/executor";
import { type Graph, weightsOf } from "@plumbline/ir";
import { LlmError, quote } from "../base/errors.js";
import { buildModel } from "../checkpoint/build.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { DraftModel } from "../generation/draft-model.js";
import { readText } from "../text/read.js";

/** Sizes of one family pad their tables differently, and its versions give a few reserved ids a use. */
const MOST_DIFFERENT = 0.01;

interface Vocabulary {
  readonly size: number;
  /** Absent if there is no tokenizer to say. */
  readonly tokens: readonly string[] | undefined;
}

/** The model that is drafted for. */
interface Target {
  readonly checkpoint: Checkpoint;
  readonly graph: Graph;
  readonly vocabulary: Vocabulary;
  readonly context: number;
}

/** A draft model that has been found to suit, and whose weights have yet to be fetched. */
export type DraftLoader = (
  executor: Executor,
  options: EngineOptions,
  notify: (message: string) => void,
) => Promise<DraftModel>;

function checkVocabulary(draft: Vocabulary, target: Vocabulary): void {
  const most = MOST_DIFFERENT * target.size;
  const refusal = (problem: string): LlmError =>
    new LlmError("bad-option", problem, "draft with a smaller model of the same family, which has the same tokenizer.");
  if (Math.abs(draft.size - target.size) > most) {
    throw refusal(`The draft model has ${draft.size} tokens, and the model has ${target.size}.`);
  }
  const [own, others] = [draft.tokens ?? [], target.tokens ?? []];
  const different = own.flatMap((token, id) => (id < others.length && token !== others[id] ? id : []));
  if (different.length <= most) return;
  const [id] = different;
  const example = `${id} is ${quote(own[id])} in place of ${quote(others[id])}`;
  throw refusal(`The draft model gives ${different.length} ids another meaning: ${example}.`);
}

function bytesOf({ nodes }: Graph): number {
  return weightsOf(nodes).reduce((sum, { format, rows, columns }) => {
    const { blockValues, blockBytes } = storageOf(format);
    return sum + (rows * columns * blockBytes) / blockValues;
  }, 0);
}

/** Refuses, from the two models' headers, a draft model that could not help. */
export async function checkDraft(checkpoint: Checkpoint, target: Target, greedy?: boolean): Promise<DraftLoader> {
  for (const { name, config } of [target.checkpoint, checkpoint]) {
    if (config.head.task === "generate") continue;
    const problem = `${quote(name)} does not generate text, so it can neither draft nor be drafted for.`;
    throw new LlmError("wrong-task", problem, "leave `draft` out, or use two language models.");
  }
  const wanted = Math.min(target.context, checkpoint.config.maxContext);
  const { graph, context, vocabulary: size } = buildModel(checkpoint, wanted, { greedy });
  const { tokenizer } = await readText(checkpoint.text, target.vocabulary.tokens !== undefined);
  checkVocabulary({ size, tokens: tokenizer?.tokens }, target.vocabulary);

  return async (executor, options, notify) => {
    await checkpoint.prepare();
    const engine = await executor.load(graph, (...range) => checkpoint.read(...range), { ...options, context });
    return new DraftModel(
      engine,
      Math.min(size, target.vocabulary.size),
      bytesOf(graph) / bytesOf(target.graph),
      notify,
    );
  };
}
