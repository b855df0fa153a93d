import { BLOCK_FORMATS } from "@plumbline/vocab";
import { describe, expect, test } from "vitest";
import { backendSlot } from "../src/compute/backend.js";
import { alone } from "../src/feedback/crew.js";
import { encodeWithFeedback, FEEDBACK_ROWS } from "../src/feedback/encode.js";
import { SPAN, sharesFrom } from "../src/feedback/feedback.js";
import { fitFeedback } from "../src/feedback/fit.js";
import { type Codec, type ComputeBackend, decodeValues, encodeValues, getCodec } from "../src/index.js";
import { gaussian } from "./random.js";

const crew = alone(backendSlot.fallback as ComputeBackend);

/** a·bᵀ, for rows of this length. */
function times(a: Float32Array, b: Float32Array, length: number): Float32Array {
  const outputs = b.length / length;
  return new Float32Array((a.length / length) * outputs).map((_, index) => {
    const [left, right] = [Math.floor(index / outputs) * length, (index % outputs) * length];
    let sum = 0;
    for (let at = 0; at < length; at++) sum += a[left + at] * b[right + at];
    return sum;
  });
}

/** Rows whose columns move together, as activations do: a few shared factors, some noise, and uneven sizes. */
function inputsOf(rows: number, columns: number, seed: number): Float32Array {
  const noise = gaussian(rows * columns, seed);
  const shared = times(gaussian(rows * 16, seed + 1), gaussian(columns * 16, 99), 16);
  return shared.map((value, index) => (value + noise[index]) * (1 + (((index % columns) * 7) % 5) / 4));
}

function squares(values: Float32Array): number {
  return values.reduce((sum, value) => sum + value * value, 0);
}

function minus(a: Float32Array, b: Float32Array): Float32Array {
  return a.map((value, index) => value - b[index]);
}

async function trained(format: (typeof BLOCK_FORMATS)[number], inputs: Float32Array, columns: number) {
  const codec: Codec<"tensor.f32", "bytes"> = getCodec(format, { columns, calibration: "inputs" });
  await codec.train(inputs);
  return codec;
}

describe("trained on inputs", () => {
  const columns = 512;
  const [inputs, heldOut] = [inputsOf(1024, columns, 1), inputsOf(64, columns, 3)];
  const weights = gaussian(11 * columns, 5, 0.05);
  const importance = new Float32Array(columns);
  for (const [index, value] of inputs.entries()) importance[index % columns] += value * value;
  const fit = fitFeedback({ inputs, columns }, crew);

  test.each(BLOCK_FORMATS)("%s has under half the error of importance alone, on other inputs", async (format) => {
    const errorOf = (bytes: Uint8Array): number =>
      squares(times(heldOut, minus(decodeValues(format, bytes), weights), columns));
    const ratio =
      errorOf(await encodeWithFeedback(format, weights, await fit, crew)) /
      errorOf(encodeValues(format, weights, { importance }));
    expect(ratio).toBeLessThan(0.5);
  });

  test.each(BLOCK_FORMATS)("%s keeps zeros, and gives a row the same bytes in any company", async (format) => {
    const values = new Float32Array(2 * columns);
    values.set(weights.subarray(6 * columns, 7 * columns));
    const [pair, all] = [
      await encodeWithFeedback(format, values, await fit, crew),
      await encodeWithFeedback(format, weights, await fit, crew),
    ];
    const rowBytes = pair.length / 2;
    expect(pair.subarray(0, rowBytes)).toEqual(all.subarray(6 * rowBytes, 7 * rowBytes));
    expect(squares(decodeValues(format, pair.subarray(rowBytes)))).toBe(0);
  });
});

test("the factor gives the error that the damped moments give", async () => {
  const [rows, columns] = [601, SPAN + 288];
  const inputs = inputsOf(rows, columns, 7);
  const lengths = Array.from({ length: rows }, (_, row) =>
    squares(inputs.subarray(row * columns, (row + 1) * columns)),
  );
  const units = inputs.map((value, index) => value / Math.sqrt(lengths[Math.floor(index / columns)]));
  const feedback = await fitFeedback({ inputs, columns }, crew);
  const { places, weights } = feedback;
  const ratios = [1, 2, 3].map((seed) => {
    const error = gaussian(columns, seed);
    const own = squares(units.map((value, index) => value * error[index % columns]));
    const damped =
      squares(times(units, error, columns)) + ((1.5 * columns) / rows) * (own + (rows / columns) * squares(error));
    const factored = weights.reduce((sum, weight, column) => {
      const { values, stride } = sharesFrom(feedback, column);
      let coupled = error[places[column]];
      for (let earlier = 0; earlier < column; earlier++) coupled += values[earlier * stride] * error[places[earlier]];
      return sum + weight * coupled ** 2;
    }, 0);
    return factored / damped;
  });
  for (const ratio of ratios) expect(ratio / ratios[0]).toBeCloseTo(1, 3);
});

test("a column's error is made up for in a later span", async () => {
  // Each input comes twice, in whole spans, so that only the second span can cancel the errors of the first.
  const [rows, columns] = [2 * SPAN, 2 * SPAN];
  const half = gaussian(rows * SPAN, 1);
  const inputs = new Float32Array(rows * columns).map(
    (_, at) => half[Math.floor(at / columns) * SPAN + (at % SPAN)] * (at % columns < SPAN ? 1.2 : 1),
  );
  const weights = gaussian(4 * columns, 5).map((value, at) => (at % columns < SPAN ? value : value / 2));
  const errorOf = (bytes: Uint8Array): number =>
    squares(times(inputs.subarray(0, 256 * columns), minus(decodeValues("q4_0", bytes), weights), columns));
  const bytes = await encodeWithFeedback("q4_0", weights, await fitFeedback({ inputs, columns }, crew), crew);
  expect(errorOf(bytes) / errorOf(encodeValues("q4_0", weights))).toBeLessThan(0.65);
});

test("an input with emphasis keeps its outputs best", async () => {
  const columns = 256;
  const [inputs, weights] = [gaussian(1024 * columns, 1), gaussian(32 * columns, 5)];
  const errorWith = async (first: number): Promise<number> => {
    const feedback = await fitFeedback(
      { inputs, columns, emphasis: new Float32Array(1024).fill(1).with(0, first) },
      crew,
    );
    const errors = minus(decodeValues("q4_0", await encodeWithFeedback("q4_0", weights, feedback, crew)), weights);
    return squares(times(inputs.subarray(0, columns), errors, columns));
  };
  expect((await errorWith(128)) / (await errorWith(1))).toBeLessThan(0.1);
});

test("rows past the first batch get the bytes that they would alone", async () => {
  const columns = 64;
  const [feedback, weights] = [
    await fitFeedback({ inputs: inputsOf(128, columns, 1), columns }, crew),
    gaussian((FEEDBACK_ROWS + 5) * columns, 5),
  ];
  const last = await encodeWithFeedback("q8_0", weights.subarray(-columns), feedback, crew);
  expect((await encodeWithFeedback("q8_0", weights, feedback, crew)).subarray(-last.length)).toEqual(last);
});

describe("the codec", () => {
  const columns = 96;
  const [inputs, weights] = [inputsOf(200, columns, 1), gaussian(3 * columns, 2)];

  test("saves and restores its training, and refuses a damaged one", async () => {
    const codec = await trained("q4_0", inputs, columns);
    const saved = JSON.parse(JSON.stringify(codec.save()));
    const fresh = getCodec("q4_0", { columns, calibration: "inputs" });
    expect(() => fresh.encode(weights)).toThrow("found no training");
    expect(await fresh.restore(saved).encode(weights)).toEqual(await codec.encode(weights));
    const { places } = saved.state;
    [places[0], places[40]] = [places[40], places[0]];
    expect(() => fresh.restore(saved)).toThrow("state of another shape");
  });

  test.each([
    ["one input", inputs.subarray(0, columns)],
    ["zeros", new Float32Array(2 * columns)],
    ["huge inputs", inputs.map((value) => 1e30 * value)],
  ])("rounds about as well as ever after %s", async (_, few) => {
    const errorOf = (bytes: Uint8Array): number => squares(minus(decodeValues("q4_0", bytes), weights));
    const codec = await trained("q4_0", few, columns);
    expect(errorOf(await codec.encode(weights))).toBeLessThan(2 * errorOf(encodeValues("q4_0", weights)));
  });

  test("refuses what it cannot use, and stops at a signal", async () => {
    expect(() => getCodec("q4_0", { calibration: "inputs" })).toThrow("no option columns");
    await expect(trained("q4_0", inputs.subarray(1), columns)).rejects.toMatchObject({ code: "bad-length" });
    await expect(trained("q4_0", inputs.with(5, Number.NaN), columns)).rejects.toMatchObject({ index: 5 });
    const codec = await trained("q4_0", inputs, columns);
    await expect(codec.encode(weights.with(100, 1e9))).rejects.toMatchObject({ index: 100 });
    const controller = new AbortController();
    const training = codec.train(inputs, { signal: controller.signal });
    controller.abort();
    await expect(training).rejects.toMatchObject({ name: "AbortError" });
  });
});
