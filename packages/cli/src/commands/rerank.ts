import type { Command } from "commander";
import { CliError } from "../errors.js";
import { type ModelFlags, withModelFlags } from "../flags.js";
import { withModel } from "../model.js";
import { withPiped } from "../piped.js";
import { report } from "../terminal.js";

const DEFAULT_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2";

interface RerankFlags extends ModelFlags {
  readonly query: string;
  readonly prompt?: string;
  readonly truncate?: boolean;
  readonly json?: boolean;
}

export function addRerank(plumb: Command): void {
  const rerank = plumb
    .command("rerank")
    .description("Score how well each document answers a query.")
    .argument("[document...]", "the documents; each line of stdin is one more")
    .requiredOption("--query <text>", "what the documents should answer");
  withModelFlags(rerank, DEFAULT_MODEL)
    .option("--prompt <text>", "an instruction in place of the model's own, for a reranker that takes one")
    .option("--truncate", "cut a document that is too long, in place of refusing it")
    .option("--json", "report as JSON, with the scores in the documents' order")
    .action(action);
}

async function action(given: string[], flags: RerankFlags): Promise<void> {
  const { model: source = DEFAULT_MODEL, query, prompt, truncate } = flags;
  const { words, piped } = await withPiped(given);
  const documents = [...words, ...(piped === "" ? [] : piped.split("\n"))];
  if (documents.length === 0) {
    throw new CliError(
      "bad-usage",
      "There is no document to score.",
      "pass documents, or pipe them to stdin, one a line.",
    );
  }
  await withModel({ ...flags, model: source }, {}, async (model) => {
    const scores = await model.rerank(query, documents, { prompt, truncate });
    const best = [...scores.keys()].sort((a, b) => scores[b] - scores[a]);
    const lines = best.map((index) => `${scores[index].toFixed(4)}\t${documents[index].replace(/\s+/g, " ")}`);
    report(flags.json, { scores }, lines);
  });
}
