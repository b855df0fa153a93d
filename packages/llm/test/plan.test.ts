import { expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { type LoadOptions, loadModel, type PlanOptions, planModel } from "../src/index.js";

const QUIET = { backend: "cpu", numerics: "exact", context: 9, threads: 2, onNotice() {} } as const;

async function expectProfile(name: string, options: PlanOptions, steps: number[][]): Promise<void> {
  const { plan, memory, profile = [] } = await planModel(golden(name), { ...QUIET, ...options, profile: true });
  expect(profile.map(({ tokens, position }) => [tokens, position])).toEqual(steps);
  for (const { tokens, kernels } of profile) {
    const stages = plan.stages.filter(({ rows, minRows, maxRows }) =>
      rows === "tokens" ? minRows <= tokens && tokens <= maxRows : minRows === 1,
    );
    const sum = (key: "calls" | "ms" | "bytes"): number => kernels.reduce((total, kernel) => total + kernel[key], 0);
    expect(sum("calls")).toBe(stages.flatMap((stage) => stage.groups).length);
    expect(kernels.filter(({ ms, bytes }) => !(ms >= 0 && Number.isInteger(bytes)))).toEqual([]);
    expect(sum("ms")).toBeGreaterThan(0);
    expect(sum("bytes")).toBeGreaterThan(memory.weights / 4);
  }
}

const BOTH = [
  [8, 0],
  [1, 8],
];

test.each([
  ["models/llama", BOTH],
  ["models/qwen3_5_moe", BOTH],
  ["models/bert", [[8, 0]]],
])("a profile of %s accounts for every group", (name, steps) => expectProfile(name, {}, steps));

test("a profile counts a product's weights, input and output", async () => {
  const { profile = [] } = await planModel(golden("scaled/modelopt-fp8"), { ...QUIET, profile: true });
  const output = profile[1].kernels.find(({ nodes }) => nodes.includes("o"));
  // 64 rows of 64 codes and a scale; then the heads' results, the residual and their sum.
  expect(output).toMatchObject({ calls: 1, bytes: 64 * 68 + 3 * 4 * 64 });
});

test("the reference has no profile, and an unknown fusion is named", async () => {
  const source = golden("models/bert");
  await expect(planModel(source, { ...QUIET, backend: "reference", profile: true })).rejects.toThrow(/for a profile/);
  await expect(planModel(source, { ...QUIET, fuse: ["gelu"] })).rejects.toThrow(/fuse is "gelu".*tanh_gelu/);
});

async function greedyTokens(options: LoadOptions): Promise<number[]> {
  const model = await loadModel(golden("scaled/modelopt-fp8"), {
    ...QUIET,
    tokenizer: false,
    fallback: false,
    ...options,
  });
  const take = async (temperature: number): Promise<number[]> => {
    const tokens: number[] = [];
    for await (const { token } of model.generate([3, 5], { temperature, ignoreEos: true })) tokens.push(token);
    return tokens;
  };
  try {
    if (options.greedy) await expect(take(1)).rejects.toThrow(/temperature is 1.*loaded as greedy/);
    return await take(0);
  } finally {
    await model.dispose();
  }
}

test.each(["cpu", "reference"] as const)("a greedy model on %s gives the sampler's tokens", async (backend) => {
  const expected = await greedyTokens({});
  expect(new Set(expected).size).toBeGreaterThan(1);
  expect(await greedyTokens({ backend, greedy: true })).toEqual(expected);
});

describeGpu("on the GPU", () => {
  test(
    "a profile accounts for every group",
    () => expectProfile("scaled/modelopt-fp8", { backend: "gpu", greedy: true }, BOTH),
    600_000,
  );

  test("a greedy model passes the load-time check, and gives the sampler's tokens", async () => {
    expect(await greedyTokens({ backend: "gpu", greedy: true })).toEqual(await greedyTokens({}));
  }, 600_000);
});
