import type { ChatOptions, GenerationResult, Model, PreparedPrompt } from "@plumbline/llm";
import { invalid } from "../http/parameters.js";
import { type AnswerEvent, Narrator } from "./events.js";
import type { Exchange } from "./exchange.js";
import { type AnswerRequest, optionsFor, seedOf } from "./request.js";

/** The engine runs no more sequences than this, so a request gains nothing by starting more of its answers. */
const ANSWERS_AT_ONCE = 32;
/** In one request. Each takes about 80 bytes until the request ends, and as many again on the wire. */
export const MAX_LOGPROBS = 1_000_000;

/** A request whose prompts fit its model, and that has its places in the queue. */
export interface Answers {
  /** The model's. */
  readonly name: string;
  readonly model: Model;
  readonly prompts: readonly PreparedPrompt[];
  /** As they are once every default has been applied. */
  readonly options: ChatOptions;
  /** Generates the answers, which are numbered prompt by prompt, and then gives back all that the request holds. */
  run(listen?: (event: AnswerEvent, index: number) => void): Promise<GenerationResult[]>;
}

function checkBias({ logitBias = {} }: ChatOptions, { vocabularySize }: Model): void {
  const unknown = Object.keys(logitBias).find((token) => Number(token) >= vocabularySize);
  if (unknown)
    throw invalid("logit_bias", `there is no token ${Number(unknown)}; expected ids below ${vocabularySize}`);
}

/** With log-probabilities, a length that was asked for must be within their limit, and the default length is made so. */
function maxTokensOf({ maxTokens, logprobs }: ChatOptions, answers: number, room: number): number | undefined {
  if (logprobs === undefined) return maxTokens;
  const most = Math.floor(MAX_LOGPROBS / (answers * (logprobs + 1)));
  if (maxTokens === undefined) return most;
  if (Math.min(maxTokens, room) <= most) return maxTokens;
  const problem = `it is ${maxTokens}, but the limit of ${MAX_LOGPROBS} log-probabilities leaves each answer ${most} tokens`;
  throw invalid("max_tokens", problem);
}

/** Finds the model, and tokenizes each prompt once. */
export async function prepareAnswers({ visit, models, metrics }: Exchange, request: AnswerRequest): Promise<Answers> {
  const { n = 1, keepAlive } = request;
  const { signal } = visit;
  const count = request.prompts.length * n;
  const places = Math.min(count, ANSWERS_AT_ONCE);
  const name = await models.find(request.model, "generate");
  const leavePlace = visit.enqueue(name, places);
  const served = await models.use(name, "generate", signal, keepAlive);
  const { model } = served;
  const options = { ...optionsFor(request, served), signal };
  checkBias(options, model);

  const prompts: PreparedPrompt[] = [];
  for (const prompt of request.prompts) prompts.push(await model.prepare(prompt, options));
  visit.leaveRoomForBody();
  const room = model.contextLength + 1 - Math.min(...prompts.map(({ tokens }) => tokens.length));
  const maxTokens = maxTokensOf(options, count, room);
  const seeds = Array.from({ length: n }, (_, answer) => seedOf(request, answer));

  const run: Answers["run"] = async (listen = () => {}) => {
    const results: GenerationResult[] = [];
    const firstTokens: Promise<void>[] = [];

    /** A prompt's other answers wait for the first's first token: it is then cached, and a bad one fails only once. */
    async function answer(index: number): Promise<void> {
      let onToken = (): void => {};
      firstTokens[index] = new Promise((resolve) => {
        onToken = resolve;
      });
      if (index % n > 0) await firstTokens[index - (index % n)];
      const narrator = new Narrator((event) => listen(event, index));
      const generation = prompts[Math.floor(index / n)].start({ maxTokens, seed: seeds[index % n] });
      try {
        for await (const chunk of generation) {
          onToken();
          narrator.push(chunk);
        }
      } finally {
        if (generation.result) metrics.countAnswer(name, generation.result);
      }
      onToken();
      results[index] = await generation.collect();
      narrator.end(results[index]);
    }

    let next = 0;
    async function fillPlace(): Promise<void> {
      while (next < count) await answer(next++);
      leavePlace();
    }
    await Promise.all(Array.from({ length: places }, fillPlace)).finally(visit.finish);
    return results;
  };
  return { name, model, prompts, options, run };
}
