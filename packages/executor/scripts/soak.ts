// Usage: npm run soak -w @plumbline/executor -- [COUNT=1000] [FIRST_SEED=0]
import { isDeepStrictEqual } from "node:util";
import { soak } from "../test/support/soak.js";

const [count = 1000, first = 0] = process.argv.slice(2).map(Number);
const tally: Record<string, number> = {};
let seed = first;

for await (const { fault, doomed, expected, outcome } of soak(Array.from({ length: count }, (_, i) => first + i))) {
  const isRight = isDeepStrictEqual(outcome.streams, expected);
  const kind = isRight ? `${fault}, ${outcome.events[0]?.op ?? "never reached"}` : "wrong tokens";
  tally[kind] = (tally[kind] ?? 0) + 1;
  if (!isRight) {
    console.error(`Seed ${seed} gave other tokens after ${fault} at chance ${doomed}.`);
    process.exitCode = 1;
  }
  const runs = ++seed - first;
  if (runs % 10 === 0 || runs === count) console.log(JSON.stringify({ runs, ...tally }));
}
