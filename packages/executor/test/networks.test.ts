import * as ir from "@plumbline/ir";
import { describe, expect, onTestFinished, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { mix } from "../src/base/gumbel.js";
import { type Engine, Executor, type ExecutorOptions, type WeightSource } from "../src/index.js";

const [INPUTS, HIDDEN, OUTPUTS] = [5, 11, 3];

function random(count: number, seed: number): Float32Array {
  return new Float32Array(count).map((_, index) => mix(mix(seed) + index) / 2 ** 31 - 1);
}

const DATA: Record<string, Float32Array> = { first: random(HIDDEN * INPUTS, 1), second: random(OUTPUTS * HIDDEN, 2) };
const rowsOf = ({ name, columns }: ir.Weight, first: number, count: number): Float32Array =>
  DATA[name].subarray(first * columns, (first + count) * columns);

function layer(x: ir.Value, name: string): ir.Value {
  return ir.linear(x, { weight: { name, format: "f32", rows: DATA[name].length / x.width, columns: x.width } });
}

function mlp(input = (builder: ir.GraphBuilder) => ir.receive(builder, INPUTS).named("x")): ir.Graph {
  const builder = new ir.GraphBuilder();
  return builder.finish(layer(ir.relu2(layer(input(builder), "first")), "second").named("y"));
}

function plainMlp(x: Float32Array): unknown[] {
  const times = (matrix: Float32Array, row: number[]): number[] =>
    Array.from({ length: matrix.length / row.length }, (_, i) =>
      row.reduce((sum, v, j) => sum + v * matrix[i * row.length + j], 0),
    );
  const rows = Array.from({ length: x.length / INPUTS }, (_, row) => [...x.subarray(row * INPUTS, (row + 1) * INPUTS)]);
  const results = rows.flatMap((row) =>
    times(
      DATA.second,
      times(DATA.first, row).map((v) => Math.max(v, 0) ** 2),
    ),
  );
  return results.map((value) => expect.closeTo(value, 4));
}

async function load(backend: ExecutorOptions["backend"], graph = mlp(), read: WeightSource = rowsOf) {
  const executor = await Executor.create({ backend, onNotice() {} });
  onTestFinished(() => executor.dispose());
  return { executor, engine: await executor.load(graph, read, { context: 64, threads: 1 }) };
}

async function outputOf(engine: Engine, ...request: Parameters<Engine["evaluate"]>): Promise<number[]> {
  const found: number[] = [];
  for await (const { position, values } of engine.evaluate(...request)) {
    expect(position * OUTPUTS).toBe(found.length);
    found.push(...values.y);
  }
  return found;
}

async function expectRequestsRight(engine: Engine): Promise<void> {
  // The last has more rows than the context.
  const inputs = [1, 7, 150].map((rows) => random(rows * INPUTS, rows));
  expect(await Promise.all(inputs.map((x) => outputOf(engine, x)))).toEqual(inputs.map(plainMlp));
}

test.each(["reference", "cpu"] as const)("an MLP takes floats and gives its own output, on the %s", async (backend) =>
  expectRequestsRight((await load(backend)).engine),
);

describeGpu("an MLP", () => {
  test("runs on the GPU, and on the CPU once that is lost", async () => {
    const { executor, engine } = await load("gpu");
    await expectRequestsRight(engine);
    expect(engine.backend).toBe("gpu");
    executor.gpuContext?.device.destroy();
    await expectRequestsRight(engine);
    expect(engine.backend).toBe("cpu");
  });
});

describe("float inputs", () => {
  const x = random(2 * INPUTS, 3);

  test("can be several, and can come beside tokens", async () => {
    const table = { name: "first", format: "f32", rows: HIDDEN, columns: INPUTS } as const;
    const two = mlp((graph) => ir.mul(ir.receive(graph, INPUTS).named("a"), ir.receive(graph, INPUTS).named("b")));
    const mixed = mlp((graph) => ir.mul(ir.receive(graph, INPUTS), ir.embed(graph, table)));
    const expected = plainMlp(x.map((value, at) => value * DATA.first[at]));
    const b = rowsOf(table, 0, 2);
    expect(await outputOf((await load("reference", two)).engine, { b, a: x })).toEqual(expected);
    expect(await outputOf((await load("reference", mixed)).engine, [0, 1], { inputs: x })).toEqual(expected);
  });

  test.each<[unknown, RegExp]>([
    [[1, 2], /float inputs are: x. The request has: none/],
    [{ z: x }, /float inputs are: x. The request has: z/],
    [x.subarray(1), /length of x is 9/],
    [new Float32Array(), /length of x is 0/],
    [Float64Array.from(x), /a Float32Array/],
    [x.with(3, Number.NaN), /finite/],
  ])("are refused if wrong: %#", async (input, message) => {
    const { engine } = await load("reference");
    const refusal = { code: "invalid-input", message: expect.stringMatching(message) };
    await expect(outputOf(engine, input as Float32Array)).rejects.toMatchObject(refusal);
  });
});

describe("read", () => {
  test("can be a generator, which may use one buffer for every piece", async () => {
    async function* read(weight: ir.Weight, first: number, count: number): AsyncGenerator<Uint8Array> {
      const row = new Float32Array(weight.columns);
      for (let each = first; each < first + count; each++) {
        row.set(rowsOf(weight, each, 1));
        yield new Uint8Array(row.buffer);
      }
    }
    await expectRequestsRight((await load("reference", mlp(), read)).engine);
  });

  test.each<[unknown, RegExp]>([
    [new Uint8Array(3), /came as 3 bytes/],
    [new Uint8Array(9999), /came as 9999 bytes or more/],
    [undefined, /came as Undefined/],
    [[1, 2], /came as Number/],
  ])("is refused if it gives something else: %#", (answer, message) =>
    expect(load("reference", mlp(), () => answer as Uint8Array)).rejects.toThrow(message),
  );
});
