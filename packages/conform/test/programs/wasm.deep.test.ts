import { backendRegistry, fuzzPrograms } from "@plumbline/conform";
import { programBackend } from "@plumbline/executor/backends";
import { compileWasm, dispatchTable, elementBytes, instantiateWasm, WASM_BASE } from "@plumbline/ir/internal";
import { expect, test } from "vitest";
import { selectShapes } from "../../src/cases/index.js";
import { GuardedDevice } from "../../src/subjects/guarded-device.js";
import { InterpreterDevice } from "../../src/subjects/interpreter-device.js";
import { interpretedSubject } from "../../src/subjects/subject.js";
import { EVERY_KERNEL } from "../support/interpreted.js";
import { collect, complaints, DEVICES, resultsOf } from "../support/run.js";

const RUNS = Number(process.env.PLUMBLINE_FUZZ_RUNS ?? 200);

test("WebAssembly obeys every law, and agrees with the interpreter on random programs", {
  timeout: 600_000,
}, async () => {
  const backends = backendRegistry().filter(({ name }) => name === "wasm");
  const results = await collect(fuzzPrograms({ backends, runs: RUNS }));
  expect(results.filter(({ status, checked }) => status !== "passed" || checked === 0)).toEqual([]);
  expect(results.filter(({ id }) => id.startsWith("program.random"))).toHaveLength(RUNS);
});

const memory = new WebAssembly.Memory({ initial: 2048 });

/** Compiles the GPU's kernels as an executor would a user's program. They run at once, as a device's calls keep order. */
class WasmDevice extends InterpreterDevice {
  override async compile(program) {
    const compiled = await compileWasm(program, false);
    return { ...program, ...compiled, runTask: await instantiateWasm(compiled, memory) };
  }
}

function execute({ buffers, abreast, runTask }, inputs, { workgroups }) {
  let end = WASM_BASE;
  const place = (bytes: Uint8Array): Uint8Array => {
    const copy = new Uint8Array(memory.buffer, end, bytes.length);
    copy.set(bytes);
    end += 16 * Math.ceil(bytes.length / 16);
    return copy;
  };
  const bound = buffers
    .filter(({ access }) => access !== "workgroup")
    .map(({ access, element }, index) => {
      const bytes = place(inputs[index]);
      return { access, bytes, address: bytes.byteOffset, elements: Math.floor(bytes.length / elementBytes(element)) };
    });
  const table = place(new Uint8Array(Uint32Array.from(dispatchTable(workgroups, bound)).buffer)).byteOffset;
  const [width, height, depth] = workgroups.with(0, Math.ceil(workgroups[0] / abreast));
  for (let i = 0; i < width * height * depth; i++) {
    runTask(table, end, i % width, Math.floor(i / width) % height, Math.floor(i / width / height));
  }
  return { outputs: bound.filter(({ access }) => access === "read_write").map(({ bytes }) => bytes), hazards: [] };
}

test.each(["portable", "large", "compact"])(
  "every shipped kernel of a %s device is right in WebAssembly",
  async (name) => {
    const device = DEVICES[name];
    const backend = () => programBackend(device, () => new GuardedDevice(new WasmDevice(device, execute), device));
    const results = await resultsOf({ ...interpretedSubject(device), backend }, selectShapes(EVERY_KERNEL));
    expect(results.length).toBeGreaterThanOrEqual(EVERY_KERNEL.length);
    expect(complaints(results)).toEqual([]);
  },
);
