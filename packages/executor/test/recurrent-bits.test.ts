import { expect, onTestFinished, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { type Backend, capabilitiesOf, cpuBackend, probeGpu, programBackend, WebGpuDevice } from "../src/backends.js";
import type { GpuContext } from "../src/internal.js";
import { recurrentBits } from "./support/recurrent-bits.js";

async function expectSameBits(backend: Backend, op: Parameters<typeof recurrentBits>[1]): Promise<void> {
  const { alone, ...others } = await recurrentBits(backend, op, { heads: 2, keyHeads: 1, keyDim: 16, valueDim: 16 });
  expect(new Set(alone).size).toBeGreaterThan(1000);
  expect(others).toEqual({ among32: alone, drafted: alone, prefilled: alone });
}

const NAME = "a recurrent layer gives the same bits alone, among 32, with drafts and in a prompt";

test(NAME, () => expectSameBits(cpuBackend({ threads: 1 }), "gdn_recurrence"));

describeGpu("on WebGPU", () => {
  test.each(["gdn_recurrence", "ssm_update"] as const)(`${NAME}: %s`, async (op) => {
    const context = (await probeGpu({ acceptSoftware: true })).context as GpuContext;
    onTestFinished(() => void context.device.destroy());
    // A software adapter would otherwise take a prompt row by row, as it does the others.
    const capabilities = { ...capabilitiesOf(context), compact: false };
    const open = (): WebGpuDevice => Object.assign(new WebGpuDevice(context), { capabilities });
    await expectSameBits(programBackend(capabilities, open), op);
  });
});
