import * as ir from "@plumbline/ir";
import { BLOCK_FORMATS } from "@plumbline/vocab";
import { describe, expect, it } from "vitest";
import { randomBlocks } from "../../conform/src/cases/blocks.js";
import { Random } from "../../conform/src/cases/random.js";
import type { Runner, Span } from "../src/backend/backend.js";
import { cpuOn, load, MATMUL_BUILDS, Rig, range, spanOf, valuesAfter } from "./support/cpu-rig.js";
import { GREEDY } from "./support/tiny-model.js";

const [WIDTH, INPUTS] = [256, 9];
const isOutlier = (index: number): boolean => index % 32 === 0;

/** Beside an outlier of 1, this much is all in the low bytes. */
const SMALL = 0.0075;

function headOf(rig: Rig, x: Float32Array, weight: ir.Weight) {
  const logits = ir.lmHead(ir.outputRows(rig.input(x, WIDTH)), { weight }).named("logits");
  return rig.finish(logits, ir.sample(logits).named("token"));
}

/** Each input's winner has its whole logit from the low bytes, as much as the lengths allow. Row 0 has 95% of it. */
function hiddenWinners(format: ir.WeightFormat, vocabulary: number) {
  const rig = new Rig();
  const x = rig.random(INPUTS * WIDTH).map((value, index) => (isOutlier(index) ? 1 : SMALL * Math.sign(value)));
  const values = rig.random(vocabulary * WIDTH, 0.02);
  const winners = range(INPUTS).map((input) => vocabulary - 1 - 11 * input);
  for (const column of range(WIDTH)) {
    values[column] = isOutlier(column) ? 0.95 * 31 * SMALL : 0;
    for (const [input, winner] of winners.entries())
      values[winner * WIDTH + column] = isOutlier(column) ? 0 : Math.sign(x[input * WIDTH + column]);
  }
  return { model: headOf(rig, x, rig.weight(values, WIDTH, format)), winners };
}

async function tokensOf(runner: Runner, span: Span, read: string[] = []): Promise<number[]> {
  return [...(await runner.step({ spans: [span], read })).tokens];
}

describe.each(MATMUL_BUILDS)("a head whose logits are not read, with %s SIMD", (build) => {
  it.each(["q4_1", "q4_k", "q6_k"] as const)("finds a winner that only the low bytes show, in %s", async (format) => {
    const { model, winners } = hiddenWinners(format, 403);
    const cpu = await load(cpuOn({ build }, { threads: 1 }), model, "fast");
    for (const rows of [1, 2, 3, INPUTS])
      expect(await tokensOf(cpu, spanOf(range(rows)))).toEqual(winners.slice(0, rows));
  });
});

it("a head whose logits are not read gives the token that they would, in every format", async () => {
  for (const format of [...BLOCK_FORMATS, "iq2_xs", "int3b_f32_64"] as const) {
    const rig = new Rig();
    // Low bytes that can change the order of the highest logits, and still leave most tiles out.
    const x = rig.random(100 * WIDTH).map((value, index) => (isOutlier(index) ? value : SMALL * value));
    const weight = rig.stored(format, 403, WIDTH, randomBlocks(new Random(format), format, 403 * WIDTH, 1));
    const cpu = await load(cpuOn(), headOf(rig, x, weight), "fast");
    for (const span of [spanOf([0]), spanOf(range(100))])
      expect(await tokensOf(cpu, span), format).toEqual(await tokensOf(cpu, span, ["logits"]));
    await cpu.dispose();
  }
});

describe("a head computes the logits behind the highest", () => {
  /** Token 0 has 4 and token 20 has 1, from the high bytes. Token 50 has 1.86, from the low ones. */
  async function loadWith(logitsOf: (rig: Rig, x: ir.Value, weight: ir.Weight) => ir.Value): Promise<Runner> {
    const rig = new Rig();
    const x = rig.input(range(WIDTH).map((index) => (isOutlier(index) ? 1 : SMALL)));
    const values = range(64).flatMap((token) =>
      range(WIDTH).map((index) => (isOutlier(index) ? ({ 0: 4, 20: 1 }[token] ?? 0) / 8 : Number(token === 50))),
    );
    const logits = logitsOf(rig, ir.outputRows(x), rig.weight(values, WIDTH, "q4_1")).named("logits");
    return load(cpuOn({}, { threads: 1 }), rig.finish(logits, ir.sample(logits).named("token")), "fast");
  }
  const plain = (_: Rig, x: ir.Value, weight: ir.Weight): ir.Value => ir.lmHead(x, { weight });

  it.each<Partial<Span>>([
    { biases: [[0, -100]] },
    { penalties: { repetition: 1, presence: 100, frequency: 0, earlier: [], answered: 1 } },
    { allowed: Uint32Array.of(~1, ~0) },
  ])("under %o", async (steering) => {
    expect(await tokensOf(await loadWith(plain), { ...spanOf([0]), ...steering })).toEqual([50]);
  });

  it("for a draw, and for whoever reads them", async () => {
    const cpu = await loadWith(plain);
    const span = { ...spanOf(Array(128).fill(0)), sampling: { ...GREEDY, temperature: 1 } };
    expect(await tokensOf(cpu, span)).toEqual(await tokensOf(cpu, span, ["logits"]));
    expect((await valuesAfter(cpu, spanOf([0]))).logits[50]).toBeCloseTo(31 * 8 * SMALL, 1);
  });

  it("when a bias or another op comes before the sampler", async () => {
    const bias = range(64).map((token) => (token === 0 ? -100 : 0));
    const biased = await loadWith((rig, x, weight) => ir.lmHead(x, { weight, bias: rig.weight(bias) }));
    const added = await loadWith((rig, x, weight) => ir.add(ir.outputRows(rig.input(bias)), plain(rig, x, weight)));
    for (const cpu of [biased, added]) expect(await tokensOf(cpu, spanOf([0]))).toEqual([50]);
  });
});

it("a head whose logits all tie gives the first token, before it gives up screening and after", async () => {
  const rig = new Rig();
  const row = [...rig.random(WIDTH)];
  const weight = rig.weight(
    range(64).flatMap(() => row),
    WIDTH,
    "q4_0",
  );
  const cpu = await load(cpuOn(), headOf(rig, rig.random(WIDTH), weight), "fast");
  for (const _ of range(4)) expect(await tokensOf(cpu, spanOf([0]))).toEqual([0]);
});
