import type { Command } from "commander";
import { type ModelFlags, number, numbers, withModelFlags } from "../flags.js";
import { interruptible } from "../interrupt.js";
import { withModel } from "../model.js";
import { checkOutputs, writeAtomically } from "../output.js";
import { report } from "../terminal.js";

interface LogitsFlags extends ModelFlags {
  readonly tokens: number[];
  readonly out: string;
  readonly chunk?: number;
  readonly json?: boolean;
}

export function addLogits(plumb: Command): void {
  const logits = plumb.command("logits").description("Write the logits after each token as safetensors.");
  withModelFlags(logits)
    .requiredOption("--tokens <ids>", "token ids, separated by commas", numbers)
    .requiredOption("--out <file>", "the file to write: f32 `logits` of shape [tokens, vocabulary]")
    .option("--chunk <n>", "the most tokens in a step; 1 takes the decode kernels", number)
    .option("--json", "report as JSON")
    .action(action);
}

async function action(flags: LogitsFlags): Promise<void> {
  const { tokens, out, chunk } = flags;
  await checkOutputs({ "--out": out }, { model: { source: flags.model }, adapter: flags.lora });
  await withModel(flags, { fallback: false, tokenizer: false, greedy: true }, async (model) => {
    const shape = [tokens.length, model.vocabularySize];
    await interruptible((signal) =>
      writeAtomically(out, safetensors("logits", shape, model.logits(tokens, { chunk, signal }))),
    );
    const { backend } = model;
    report(flags.json, { backend, out, shape }, [`${out}: logits of ${shape.join(" × ")}, from ${backend}`]);
  });
}

/** The bytes of a file with one f32 tensor, a row at a time: a long prompt's logits run to gigabytes. */
async function* safetensors(name: string, shape: number[], rows: AsyncIterable<Float32Array>): AsyncGenerator<Buffer> {
  const entry = { dtype: "F32", shape, data_offsets: [0, 4 * shape[0] * shape[1]] };
  const json = JSON.stringify({ [name]: entry });
  const header = Buffer.from(json.padEnd(8 * Math.ceil(json.length / 8)));
  yield Buffer.from(BigUint64Array.of(BigInt(header.length)).buffer);
  yield header;
  for await (const row of rows) yield Buffer.from(row.buffer, row.byteOffset, row.byteLength);
}
