import { misspelt, VocabError } from "./errors.js";
import { type Format, isOneOf, operandPrecision, parseFormat } from "./formats.js";
import type { Op, Role } from "./ops.js";

const FAMILIES = ["attn", "ffn", "moe", "gdn", "lm_head"] as const;
type Family = (typeof FAMILIES)[number];

/** A format; the one that the checkpoint declares; or any that the policy lists. */
export type ActivationChoice = Format | "declared" | "adaptive";

/** What matmuls take in steps of `minRows` or more, up to the next range. */
export interface ActivationRange {
  readonly minRows: number;
  readonly choice: ActivationChoice;
  readonly families: { readonly [F in Family]?: ActivationChoice };
}

/** State-space layers count with the gated delta net. */
const ROLE_FAMILIES: Record<Role, Family> = {
  q: "attn",
  k: "attn",
  v: "attn",
  o: "attn",
  qkvz: "gdn",
  ba: "gdn",
  gdn_out: "gdn",
  mamba_in: "gdn",
  mamba_out: "gdn",
  gate_up: "ffn",
  down: "ffn",
  mtp_fc: "ffn",
  dense: "ffn",
  shared_gate_up: "moe",
  shared_down: "moe",
  shared_gate: "moe",
  shared_up: "moe",
  moe_latent_in: "moe",
  moe_latent_out: "moe",
};

/** The choice for a matmul in a step of this many rows. */
export function choiceFor(ranges: readonly ActivationRange[], op: Op, rows: number): ActivationChoice {
  const range = ranges.findLast(({ minRows }) => minRows <= rows);
  const family = op === "lm_head" ? op : (ROLE_FAMILIES[op.split(":")[1] as Role] ?? "moe");
  return range?.families[family] ?? range?.choice ?? "adaptive";
}

function parseChoice(text: string): ActivationChoice {
  if (text === "declared" || text === "adaptive") return text;
  const format = parseFormat(text);
  // Throws for a format that no matmul can take, such as a block format.
  operandPrecision(format);
  return format;
}

function parseChoices(text: string): Omit<ActivationRange, "minRows"> {
  const [choice, ...exceptions] = text.split(",");
  const families: { [F in Family]?: ActivationChoice } = {};
  for (const exception of exceptions) {
    const [family, ...rest] = exception.split(":");
    if (!isOneOf(FAMILIES, family)) throw misspelt("a family of matmuls", family, FAMILIES);
    if (family in families)
      throw new VocabError("bad-policy", `${JSON.stringify(text)} names ${family} twice.`, "name it once.");
    families[family] = parseChoice(rest.join(":"));
  }
  return { choice: parseChoice(choice), families };
}

/** Reads `f32`, `int8/g32,lm_head:f32`, or ranges of rows such as `1=f32;2-=int8/g32,lm_head:f32`. */
export function parseActivations(text: string): ActivationRange[] {
  const refusal = (problem: string): VocabError =>
    new VocabError(
      "bad-policy",
      `In ${JSON.stringify(text)}, ${problem}.`,
      'write ranges like "1=f32;2-8=f16;9-=int8/g32".',
    );
  let next = 1;
  const ranges = (text.includes("=") ? text : `1-=${text}`).split(";").map((range) => {
    const [, first, dash, last, choices] = /^(\d{1,9})(-?)((?<=-)\d{1,9})?=(.*)$/.exec(range) ?? [];
    if (!first) throw refusal(`${JSON.stringify(range)} is not ROWS=FORMAT`);
    if (next === Infinity) throw refusal("a range follows the open one");
    const minRows = Number(first);
    if (minRows !== next) throw refusal(`a range starts at ${minRows}; expected ${next}`);
    next = dash && !last ? Infinity : Number(last ?? first) + 1;
    if (next <= minRows) throw refusal(`the range ${first}-${last} is empty`);
    return { minRows, ...parseChoices(choices) };
  });
  if (next !== Infinity) throw refusal(`no range covers ${next} rows or more`);
  return ranges;
}
