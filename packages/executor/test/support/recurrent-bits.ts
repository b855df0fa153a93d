import { encodeValues } from "@plumbline/codecs";
import * as ir from "@plumbline/ir";
import { policyNamed } from "@plumbline/vocab";
import { type Backend, GREEDY, type Span } from "../../src/backend/backend.js";
import { times } from "../../src/base/counting.js";
import { mix } from "../../src/base/gumbel.js";
import { planGraph } from "../../src/plan/planner.js";

const ROWS = 40;
const LIMITS = { tokens: 64, outputs: 32, sequences: 32, context: 64, pages: 2 };

/** A convolution, a recurrence and its gated norm, on rows that are looked up by token. */
function layerOf(op: "gdn_recurrence" | "ssm_update", shape: ir.RecurrentHeads) {
  const builder = new ir.GraphBuilder();
  const stored = new Map<string, Float32Array>();
  let draws = 0;
  const weight = (columns: number, rows = 1, shift = 0): ir.Weight => {
    const name = `w${stored.size}`;
    stored.set(name, Float32Array.from(times(rows * columns, () => mix(draws++) / 2 ** 31 - 1 + shift)));
    return { name, format: "f32", rows, columns };
  };
  const input = (width: number): ir.Value => ir.embed(builder, weight(width, ROWS));
  const { heads, keyHeads, keyDim, valueDim } = shape;
  const channels = ir.channelsOf(shape);
  const x = ir.conv1dUpdate(input(channels), ir.windowState(builder, channels, 4), { taps: weight(4 * channels) });
  const gates = { rates: weight(heads, 1, -1), bias: weight(heads) };
  const state = ir.headsState(builder, shape);
  const recalled =
    op === "ssm_update"
      ? ir.ssmUpdate(x, input(heads), state, { ...shape, ...gates, skips: weight(heads), stepLimits: [0, 30] })
      : ir.gdnRecurrence(
          ir.l2Norm(x, 2 * keyHeads, keyDim, 1e-6),
          ir.gdnGates(ir.concat(input(heads), input(heads)), gates),
          state,
          shape,
        );
  const norm = { weight: weight(valueDim), epsilon: 1e-6, size: valueDim, gateFirst: op === "ssm_update" };
  const graph = builder.finish(ir.gatedRmsNorm(recalled, input(heads * valueDim), norm).named("y"));
  const read = async ({ name, columns }: ir.Weight, first: number, count: number): Promise<Uint8Array> =>
    encodeValues("f32", (stored.get(name) as Float32Array).slice(first * columns, (first + count) * columns));
  return { graph, read, width: heads * valueDim };
}

/** The bits of one sequence's results, for each way in which its rows can fall into steps. */
export async function recurrentBits(backend: Backend, ...layer: Parameters<typeof layerOf>) {
  const { graph, read, width } = layerOf(...layer);
  const runner = await backend.load(planGraph(graph, backend, policyNamed("fast"), LIMITS), read);
  const span = (sequence: number, position: number, tokens: number[], rowSnapshots?: number[]): Span => ({
    ...{ sequence, position, tokens, rowSnapshots },
    ...{ pages: [0, 1], outputs: 0, sampling: GREEDY },
  });
  /** `spansAt` puts the sequence's span first, and each step keeps `kept` of its rows. */
  const run = async (kept: number, spansAt: (position: number) => Span[]): Promise<number[]> => {
    const bits: number[] = [];
    for (let position = 0; position < ROWS; position += kept) {
      const { values } = await runner.step({ spans: spansAt(position), read: ["y"] });
      for (const word of new Uint32Array(values.y.buffer, values.y.byteOffset, kept * width)) bits.push(word);
    }
    return bits;
  };
  const tokens = times(ROWS, (token) => token);
  try {
    return {
      alone: await run(1, (at) => [span(0, at, [at])]),
      among32: await run(1, (at) => times(32, (other) => span(31 - other, at, [(at + other) % ROWS]))),
      // Of three drafts the first is right, and the sequence goes on from the copy after it.
      drafted: await run(2, (at) => [span(at % 4, at, [at, at + 1, 0, 0], [1, (at + 2) % 4, 3])]),
      prefilled: await run(ROWS, () => [span(0, 0, tokens)]),
    };
  } finally {
    await runner.dispose();
  }
}
