import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { plainReply } from "../src/generation/reply.js";
import type { Chunk, Generation } from "../src/generation/result.js";
import { type Request, startGeneration } from "../src/generation/stream.js";
import { Detokenizer, detokenize } from "../src/text/detokenizer.js";
import { goldenFolder, tokenizerOf } from "./text-sources.js";

const tokenizer = await tokenizerOf(goldenFolder("gpt2"));

function streamOf(ids: readonly number[], stop: string[] = [], onClose = (): void => {}): Generation {
  async function* tokens(): ReturnType<Request["start"]> {
    try {
      yield* ids;
      return { finishReason: "length", cachedTokens: 0 };
    } finally {
      onClose();
    }
  }
  const detokenizer = new Detokenizer(tokenizer, "start");
  return startGeneration(async () => ({
    start: tokens,
    reader: plainReply(undefined).reader,
    promptTokens: 1,
    detokenizer,
    stop,
    signal: undefined,
  }));
}

async function chunksOf(stream: Generation): Promise<Chunk[]> {
  const chunks: Chunk[] = [];
  for await (const chunk of stream) chunks.push(chunk);
  return chunks;
}

const joined = (chunks: Chunk[]): string => chunks.map(({ text }) => text).join("");

describe("a stream", () => {
  it("holds an emoji back until its last byte", async () => {
    const chunks = await chunksOf(streamOf(tokenizer.encode("🙂")));
    expect(chunks.length).toBeGreaterThan(1);
    expect(chunks.map(({ text }) => text)).toEqual([...Array(chunks.length - 1).fill(""), "🙂"]);
  });

  it("has one chunk a token, which join to the whole decode, even of broken UTF-8", () =>
    fc.assert(
      fc.asyncProperty(fc.array(fc.nat(383)), async (ids) => {
        const stream = streamOf(ids);
        const chunks = await chunksOf(stream);
        expect(chunks.map(({ token }) => token)).toEqual(ids);
        expect(joined(chunks)).toBe(detokenize(tokenizer, ids));
        expect(stream.result).toMatchObject({ text: joined(chunks), usage: { completionTokens: ids.length } });
      }),
    ));

  it("ends before a stop string, wherever the tokens cut it, and loses nothing that only began like one", () => {
    const unit = fc.constantFrom("a", " the", "e", " ", "🙂");
    return fc.assert(
      fc.asyncProperty(fc.string({ unit }), fc.string({ unit, minLength: 1, maxLength: 3 }), async (text, stop) => {
        const stream = streamOf(tokenizer.encode(text), [stop]);
        expect(joined(await chunksOf(stream))).toBe(text.split(stop)[0]);
        expect(stream.result?.finishReason).toBe(text.includes(stop) ? "stop" : "length");
      }),
      { numRuns: 500 },
    );
  });

  it("takes the earliest of several stop strings", async () => {
    expect(joined(await chunksOf(streamOf(tokenizer.encode("a world"), ["ld", "or"])))).toBe("a w");
  });

  it("frees the request on a stop string and on a break", async () => {
    let closed = 0;
    await chunksOf(streamOf(tokenizer.encode("a b c"), ["b"], () => closed++));
    const broken = streamOf(tokenizer.encode("a b c"), [], () => closed++);
    for await (const _chunk of broken) break;
    expect(closed).toBe(2);
    expect(broken.result).toMatchObject({ text: "a", finishReason: "abort" });
  });
});
