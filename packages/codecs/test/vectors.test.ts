import { describe, expect, test } from "vitest";
import { getCodec, type SavedState, type VectorCodec } from "../src/index.js";
import { now, refusal, rmse } from "./assertions.js";
import { gaussian } from "./random.js";

const sumOf = (a: Float32Array, term: (value: number, at: number) => number): number =>
  a.reduce((sum, value, at) => sum + term(value, at), 0);
const dot = (a: Float32Array, b: Float32Array): number => sumOf(a, (value, at) => value * b[at]);
const DISTANCES = {
  l2: (a: Float32Array, b: Float32Array) => sumOf(a, (value, at) => (value - b[at]) ** 2),
  dot: (a: Float32Array, b: Float32Array) => -dot(a, b),
  cosine: (a: Float32Array, b: Float32Array) => 1 - dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b)),
};
type Metric = keyof typeof DISTANCES;

function rowsOf(values: Float32Array, length: number): Float32Array[] {
  return Array.from({ length: values.length / length }, (_, row) => values.subarray(row * length, (row + 1) * length));
}

function ranked(rows: Float32Array[], query: Float32Array, metric: Metric, filter = (_: number) => true): unknown[] {
  return rows
    .map((row, index) => ({ index, distance: DISTANCES[metric](query, row) }))
    .filter(({ index }) => filter(index))
    .sort((a, b) => a.distance - b.distance)
    .slice(0, 5)
    .map(({ index, distance }) => ({ index, distance: expect.closeTo(distance, 3) }));
}

// No code is a whole number of SIMD vectors, and the int8 codes fill several batches.
const dimensions = 141;
const COUNT = 503;
const vectors = rowsOf(gaussian(COUNT * dimensions, 1, 0.1), dimensions);
const query = gaussian(dimensions, 2, 0.1);

describe.each<VectorCodec>([
  getCodec("pq", { dimensions, subspaces: 47, centroids: 16, iterations: 3 }),
  getCodec("int8-embedding", { dimensions }),
  getCodec("binary-embedding", { dimensions }),
])("$name", async (codec) => {
  await codec.train(vectors);
  const codes = now(codec.encode(vectors));
  const decoded = rowsOf(now(codec.decode(codes)), dimensions);
  const candidates = COUNT;

  test.each(["l2", "dot", "cosine"] as const)("ranks by %s as its decoded vectors do, or the originals", (metric) => {
    expect(codec.search(query, codes, 5, { metric, candidates })).toEqual(ranked(decoded, query, metric));
    expect(codec.search(query, codes, 5, { metric, candidates, rescore: vectors })).toEqual(
      ranked(vectors, query, metric),
    );
  });

  test("finds the nearest that pass a filter, even one that searches too", () => {
    const isOdd = (index: number): boolean => index % 2 === 1;
    const filter = (index: number): boolean => codec.search(vectors[0], codes, 1)[0].index === 0 && isOdd(index);
    const found = codec.search(query, codes, 5, { filter, candidates: 30, rescore: (index) => decoded[index] });
    expect(found.map(({ index }) => isOdd(index))).toEqual(new Array(5).fill(true));
    expect(codec.search(query, codes, 5, { filter: isOdd, candidates })).toEqual(ranked(decoded, query, "l2", isOdd));
    expect(codec.search(query, new Uint8Array(), 5)).toEqual([]);
  });

  test("refuses bad vectors and options", () => {
    expect(() => codec.encode([query, query.subarray(1)])).toThrow(/vector 1 of 140 values/);
    expect(() => codec.encode([query.with(3, Number.NaN)])).toThrow(refusal("not-finite", 3));
    expect(() => codec.search(query, codes.subarray(1), 1)).toThrow(refusal("bad-length"));
    for (const options of [{ metric: "cos" }, { filter: [1] }, { rescore: vectors.slice(1) }, { where: 1 }]) {
      expect(() => codec.search(query, codes, 1, options as never)).toThrow(refusal("bad-option"));
    }
  });
});

describe("binary-embedding", () => {
  test("orders bits as NumPy's packbits does", () => {
    const codes = getCodec("binary-embedding", { dimensions: 10 }).encode(
      Float32Array.of(1, -1, 0, 0, 0, 0, 2, 3, 0, 4),
    );
    expect(codes).toEqual(Uint8Array.of(0b10000011, 0b01000000));
  });

  test.each([141, 384, 768])("takes its candidates by Hamming distance, at %d dimensions", (dimensions) => {
    const [query, ...vectors] = rowsOf(gaussian(202 * dimensions, 3), dimensions);
    const codec = getCodec("binary-embedding", { dimensions });
    const nearest = vectors
      .map((row, index) => ({ index, bits: sumOf(row, (value, at) => Number(value > 0 !== query[at] > 0)) }))
      .sort((a, b) => a.bits - b.bits);
    const asked: number[] = [];
    codec.search(query, now(codec.encode(vectors)), 1, {
      candidates: 40,
      rescore: (index) => vectors[asked.push(index)],
    });
    expect(asked).toEqual(nearest.slice(0, 40).map(({ index }) => index));
  });
});

describe("int8-embedding", () => {
  test("does not overflow at the most dimensions, and takes a zero vector", () => {
    const codec = getCodec("int8-embedding", { dimensions: 65536 });
    const ones = new Float32Array(65536).fill(1);
    const found = codec.search(ones, now(codec.encode([new Float32Array(65536), ones])), 2, "cosine");
    expect(found).toEqual([1, 0].map((index) => ({ index, distance: expect.closeTo(1 - index, 5) })));
  });

  test("is within half a step of each value, and refuses a damaged scale", () => {
    const codec = getCodec("int8-embedding", { dimensions });
    const codes = now(codec.encode(query));
    const errors = now(codec.decode(codes)).map((value, at) => Math.abs(value - query[at]));
    expect(Math.max(...errors)).toBeLessThanOrEqual(Math.max(...query.map(Math.abs)) / 254);
    expect(() => codec.search(query, codes.fill(255, 0, 4), 1)).toThrow(refusal("corrupt", 0));
  });
});

describe("pq's saved state", () => {
  test("is far smaller than the 200 vectors that it was trained on, and restores them alike", async () => {
    const options = { dimensions: 96, subspaces: 12 };
    const few = gaussian(200 * 96, 3);
    const codec = getCodec("pq", options);
    await codec.train(few);
    const [text, codes] = [JSON.stringify(codec.save()), now(codec.encode(few))];
    expect(text.length).toBeLessThan(few.byteLength / 5);
    const restored = getCodec("pq", options).restore(JSON.parse(text));
    expect([restored.encode(few), restored.decode(codes)]).toEqual([codes, codec.decode(codes)]);
    expect(rmse(now(codec.decode(codes)), few)).toBeLessThan(0.5);
    for (const damaged of [text.replace(/"values":"..../, '"values":"'), text.replace(/"values":"./, '"values":"!')]) {
      expect(() => restored.restore(JSON.parse(damaged))).toThrow(refusal("bad-state"));
    }
  });

  test("opens in version 1, as the first release wrote it", () => {
    const saved: SavedState = JSON.parse(
      '{"version":1,"codec":"pq","state":{"subspaces":2,"width":2,"centroids":3,"values":[-0.42545968294143677,0.8824704885482788,-0.5927109718322754,-0.25362423062324524,0.9200260639190674,-0.6298879981040955,-0.15643134713172913,0.9676438570022583,-0.7175488471984863,-0.08741586655378342,0.939530074596405,-0.9300948977470398]}}',
    );
    const open = (state: SavedState) => getCodec("pq", { dimensions: 4, subspaces: 2, centroids: 3 }).restore(state);
    const six = Float32Array.from({ length: 24 }, (_, at) => Math.sin(at * at));
    const codes = Uint8Array.of(0, 1, 1, 1, 2, 0, 1, 2, 1, 1, 0, 0);
    for (const codec of [open(saved), open(open(saved).save())]) {
      expect(codec.encode(six)).toEqual(codes);
      expect(codec.search(six.subarray(0, 4), codes, 1)).toEqual([
        { index: 0, distance: expect.closeTo(0.4337723, 6) },
      ]);
    }
  });
});
