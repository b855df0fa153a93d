// Recall and speed of the vector codecs, on the folder that vectors-embed.py wrote: one query at a time, in CPU time.
import { readFileSync } from "node:fs";
import { getCodec, type SearchOptions } from "../src/index.js";

const bytesOf = (name: string): ArrayBuffer => new Uint8Array(readFileSync(`${process.argv[2]}/${name}.bin`)).buffer;
const [vectors, queries] = ["vectors", "queries"].map((name) => new Float32Array(bytesOf(name)));
const truth = new Int32Array(bytesOf("truth"));
const K = 10;
const count = truth.length / K;
const dimensions = queries.length / count;

const codecs = {
  int8: getCodec("int8-embedding", { dimensions }),
  pq: getCodec("pq", { dimensions, subspaces: 48 }),
  binary: getCodec("binary-embedding", { dimensions }),
};

for (const [name, codec] of Object.entries(codecs)) {
  await codec.train(vectors.subarray(0, 10_000 * dimensions));
  const codes = await codec.encode(vectors);
  const report = (label: string, options: SearchOptions): void => {
    let [seconds, hits] = [Infinity, 0];
    for (let run = 0; run < 3; run++) {
      const start = process.cpuUsage();
      hits = 0;
      for (let index = 0; index < count; index++) {
        const found = codec.search(queries.subarray(index * dimensions, (index + 1) * dimensions), codes, K, options);
        hits += found.filter((each) => truth.subarray(index * K, (index + 1) * K).includes(each.index)).length;
      }
      const { user, system } = process.cpuUsage(start);
      seconds = Math.min(seconds, (user + system) / 1e6);
    }
    console.log(
      `${label}\trecall@10 ${((100 * hits) / truth.length).toFixed(1)}%\t${Math.round(count / seconds)} queries/s`,
    );
  };
  report(name, {});
  if (name !== "int8") report(`${name}, rescored`, { rescore: vectors });
}
