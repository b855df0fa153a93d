import { type Command, Option } from "commander";
import { CliError } from "../errors.js";
import { type ModelFlags, numbers, withModelFlags } from "../flags.js";
import { withModel } from "../model.js";
import { readPipedIfAny, withPiped } from "../piped.js";
import { report } from "../terminal.js";

const DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2";

interface EmbedFlags extends ModelFlags {
  readonly tokens?: number[][];
  readonly as?: string;
  readonly prompt?: string;
  readonly normalize?: boolean;
  readonly truncate?: boolean;
  readonly json?: boolean;
}

export function addEmbed(plumb: Command): void {
  const embed = plumb
    .command("embed")
    .description("Print a vector for each text.")
    .argument("[text...]", "the texts; each line of stdin is one more");
  const tokens = new Option("--tokens <ids>", "token ids in place of a text, separated by commas; may be repeated");
  withModelFlags(embed, DEFAULT_MODEL)
    .addOption(tokens.argParser(collect).conflicts(["as", "prompt"]))
    .option("--as <kind>", "use the model's prompt for a query, a document, or another kind that it names")
    .option("--prompt <text>", "a prompt of your own, to go before each text")
    .option("--normalize", "scale each vector to length 1 (default: as the model says, or else yes)")
    .option("--no-normalize", "leave each vector as it was pooled")
    .option("--truncate", "cut a text that is too long, in place of refusing it")
    .option("--json", "report as JSON")
    .action(action);
}

function collect(text: string, earlier: readonly number[][] = []): number[][] {
  return [...earlier, numbers(text)];
}

async function inputsOf(given: string[], { tokens }: EmbedFlags): Promise<string[] | number[][]> {
  const { words, piped } = tokens ? { words: given, piped: await readPipedIfAny() } : await withPiped(given);
  const texts = [...words, ...(piped === "" ? [] : piped.split("\n"))];
  if (tokens && texts.length > 0)
    throw new CliError("bad-usage", "There are both texts and --tokens.", "pass one kind.");
  if (tokens || texts.length > 0) return tokens ?? texts;
  throw new CliError("bad-usage", "There is no text to embed.", "pass texts, or pipe them to stdin, one a line.");
}

async function action(texts: string[], flags: EmbedFlags): Promise<void> {
  const { model: source = DEFAULT_MODEL, tokens, as, prompt, normalize, truncate } = flags;
  const inputs = await inputsOf(texts, flags);
  await withModel({ ...flags, model: source }, { embedding: true, tokenizer: !tokens }, async (model) => {
    const vectors = await model.embed(inputs, { as, prompt, normalize, truncate });
    // Nine digits tell every f32 apart.
    const embeddings = vectors.map((vector) => Array.from(vector, (value) => Number(value.toPrecision(9))));
    const lines = embeddings.map((vector) => vector.join(" "));
    report(flags.json, { embeddings }, lines);
  });
}
