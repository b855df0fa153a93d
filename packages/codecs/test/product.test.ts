import { describe, expect, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { type ComputeBackend, getCodec, type ProductQuantizer } from "../src/index.js";
import { assignment } from "../src/pq/k-means.js";
import { now, refusal, rmse } from "./assertions.js";
import { gaussian } from "./random.js";

const options = { dimensions: 12, subspaces: 4, centroids: 20 };
const centres = gaussian(20 * 12, 1, 10);
/** Twenty tight clusters, whose noise has a deviation of 0.01. */
const clustered = gaussian(600 * 12, 2, 0.01).map((noise, index) => noise + centres[index % centres.length]);

async function trainedOn(vectors: Float32Array, backend?: ComputeBackend): Promise<ProductQuantizer> {
  const codec = getCodec("pq", options);
  await (backend ? codec.bind({ backend }) : codec).train(vectors);
  return codec;
}

function roundTrip(codec: ProductQuantizer, vectors: Float32Array): Float32Array {
  return now(codec.decode(now(codec.encode(vectors))));
}

function rowsOf(values: Float32Array, length: number): Float32Array[] {
  return Array.from({ length: values.length / length }, (_, row) => values.subarray(row * length, (row + 1) * length));
}

/** Sizes that are multiples of nothing, in small integers so that distances are exact and often tie. */
function awkwardAssignment(count: number): Parameters<typeof assignment.cpu>[0] {
  const values = gaussian(3 * 37 * 5, 3, 2).map(Math.round);
  return {
    vectors: gaussian(count * 15, 4, 2).map(Math.round),
    codebooks: { subspaces: 3, width: 5, centroids: 37, values },
  };
}

test("k-means++ finds every cluster", async () => {
  expect(rmse(roundTrip(await trainedOn(clustered), clustered), clustered)).toBeLessThan(0.0105);
});

test("assignment gives the first nearest centroid, across batches", () => {
  const input = awkwardAssignment(4500);
  const centroids = rowsOf(input.codebooks.values, 5);
  const expected = rowsOf(input.vectors, 5).map((part, index) => {
    const distances = centroids.slice((index % 3) * 37, ((index % 3) + 1) * 37).map((centroid) => rmse(centroid, part));
    return distances.indexOf(Math.min(...distances));
  });
  expect(assignment.cpu(input).join()).toBe(expected.join());
});

test("fewer distinct vectors than centroids are held exactly", async () => {
  const repeated = new Float32Array(60 * 12).map((_, index) => centres[index % 36]);
  expect(roundTrip(await trainedOn(repeated), repeated)).toEqual(repeated);
});

describe("once trained", async () => {
  const vectors = gaussian(500 * 12, 5);
  const codec = await trainedOn(vectors);
  const codes = now(codec.encode(vectors));
  const query = gaussian(12, 6);

  test.each(["l2", "dot"] as const)("search by %s ranks as the decoded vectors do", (metric) => {
    const term = (value: number, index: number): number =>
      metric === "l2" ? (value - query[index]) ** 2 : -value * query[index];
    const expected = rowsOf(now(codec.decode(codes)), 12)
      .map((row, index) => ({ index, distance: row.reduce((sum, value, at) => sum + term(value, at), 0) }))
      .sort((a, b) => a.distance - b.distance)
      .map(({ index, distance }) => ({ index, distance: expect.closeTo(distance, 4) }));
    expect(codec.search(query, codes, 7, metric)).toEqual(expected.slice(0, 7));
    expect(codec.search(query, codes, 9999, metric)).toHaveLength(500);
  });

  test("saved codebooks give the same codes, and fit only the same shape", () => {
    const saved = JSON.parse(JSON.stringify(codec.save()));
    expect(getCodec("pq", options).restore(saved).encode(vectors)).toEqual(codes);
    expect(() => getCodec("pq", { ...options, subspaces: 3 }).restore(saved)).toThrow(refusal("bad-state"));
  });

  test("bad vectors, codes and queries are refused", () => {
    expect(() => codec.encode(vectors.subarray(1))).toThrow(refusal("bad-length"));
    expect(() => codec.encode(vectors.with(7, NaN))).toThrow(refusal("not-finite", 7));
    expect(() => codec.encode(vectors.with(7, 1e30))).toThrow(refusal("out-of-range", 7));
    expect(() => codec.decode(codes.subarray(1))).toThrow(refusal("bad-length"));
    expect(() => codec.decode(codes.with(5, 20))).toThrow(refusal("corrupt", 5));
    expect(() => codec.search(query.subarray(1), codes, 1)).toThrow(refusal("bad-length"));
    expect(() => codec.search(query, codes, 0)).toThrow(refusal("bad-option"));
  });
});

test("bad options and bindings are refused before any work", () => {
  expect(() => getCodec("pq", { dimensions: 10, subspaces: 4 })).toThrow(refusal("bad-option"));
  expect(() => getCodec("pq", options).bind({ backend: "gpu" })).toThrow(refusal("wrong-role"));
  expect(() => getCodec("pq", options).search(new Float32Array(12), new Uint8Array(4), 1)).toThrow(
    refusal("untrained"),
  );
});

test("training goes through the bound backend, and stops there on an abort", async () => {
  const controller = new AbortController();
  const names: string[] = [];
  const backend: ComputeBackend = {
    async run(op, input) {
      if (names.push(op.name) === 2) controller.abort();
      return op.cpu(input);
    },
  };
  const training = getCodec("pq", options).bind({ backend }).train(gaussian(6000, 7), { signal: controller.signal });
  await expect(training).rejects.toHaveProperty("name", "AbortError");
  await new Promise((resolve) => setTimeout(resolve, 20));
  expect(names).toEqual(["pq_assign", "pq_assign"]);
});

describeGpu("on the GPU", () => {
  test("assignment equals the CPU's across batches, and training finds every cluster", async () => {
    const gpu = (await import("webgpu")).create([]);
    const device = await (await gpu.requestAdapter())?.requestDevice();
    const backend: ComputeBackend = { run: (op, input) => op.gpu({ device }, input) };
    const input = awkwardAssignment(150_000);
    expect((await backend.run(assignment, input)).join()).toBe(assignment.cpu(input).join());
    expect(rmse(roundTrip(await trainedOn(clustered, backend), clustered), clustered)).toBeLessThan(0.0105);
    device?.destroy();
  });
});
