// CPU time of each block format, in nanoseconds a value: the least of several runs on seeded gaussian weights.
import { BLOCK_FORMATS } from "@plumbline/vocab";
import { decodeValues, encodeValues, toPlanes } from "../src/index.js";
import { gaussian } from "../test/random.js";

const values = gaussian(2 ** 20, 1, 0.02);
const importance = gaussian(2048, 2, 1.2).map(Math.exp);

function nanosecondsPerValue(work: () => unknown): number {
  let least = Infinity;
  for (let run = 0; run < 9; run++) {
    const start = process.cpuUsage();
    work();
    const { user, system } = process.cpuUsage(start);
    least = Math.min(least, (1000 * (user + system)) / values.length);
  }
  return Number(least.toPrecision(3));
}

console.table(
  BLOCK_FORMATS.map((format) => {
    const bytes = encodeValues(format, values);
    return {
      format,
      encode: nanosecondsPerValue(() => encodeValues(format, values)),
      "with importance": nanosecondsPerValue(() => encodeValues(format, values, { importance })),
      decode: nanosecondsPerValue(() => decodeValues(format, bytes)),
      toPlanes: nanosecondsPerValue(() => toPlanes(format, bytes)),
    };
  }),
);
