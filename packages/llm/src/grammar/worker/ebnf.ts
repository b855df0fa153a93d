import { type ByteRange, type Choice, choice, type Term } from "./terms.js";

type Part = string | Choice | ByteRange;

const isChoice = (part: Part): part is Choice => typeof part !== "string" && "alternatives" in part;

function partsOf(term: Term): Part[] {
  if (Array.isArray(term)) return term.flatMap(partsOf);
  return term === "" ? [] : [term as Part];
}

/** Every choice that can be reached, with its alternatives as flat lists. */
function rulesOf(root: Choice): Map<Choice, Part[][]> {
  const rules = new Map<Choice, Part[][]>();
  const reached = new Set([root]);
  for (const rule of reached) {
    const alternatives = rule.alternatives.map(partsOf);
    rules.set(rule, alternatives);
    for (const inner of alternatives.flat().filter(isChoice)) reached.add(inner);
  }
  return rules;
}

/** Drops the alternatives that can never be finished, so that a model cannot start on one. */
function pruned(rules: Map<Choice, Part[][]>): Map<Choice, Part[][]> {
  const finishing = new Set<Choice>();
  const finishes = (parts: Part[]): boolean => parts.filter(isChoice).every((rule) => finishing.has(rule));
  const innermostFirst = [...rules].reverse();
  for (let before = -1; before < finishing.size; ) {
    before = finishing.size;
    for (const [rule, alternatives] of innermostFirst) {
      if (!finishing.has(rule) && alternatives.some(finishes)) finishing.add(rule);
    }
  }
  const kept = [...rules].filter(([rule]) => finishing.has(rule));
  return new Map(kept.map(([rule, alternatives]) => [rule, alternatives.filter(finishes)]));
}

const escaped = (code: number): string => `\\u${code.toString(16).padStart(4, "0")}`;

/** The grammar in XGrammar's notation, or undefined if no text matches it. */
export function printEbnf(term: Term): string | undefined {
  const root = choice(term);
  const rules = pruned(rulesOf(root));
  if (!rules.has(root)) return undefined;
  const names = new Map([...rules.keys()].map((rule, index) => [rule, rule === root ? "root" : `rule${index}`]));

  function print(part: Part): string {
    if (typeof part === "string") return `"${part.replace(/["\\\p{Cc}]/gu, (each) => escaped(each.charCodeAt(0)))}"`;
    if (isChoice(part)) return names.get(part) as string;
    // This version of XGrammar matches a class against one byte, unless it has a lone member, so one is given twice.
    return `[${escaped(part.min)}-${escaped(part.max)}${escaped(part.min)}]`;
  }
  const lines = [...rules].map(([rule, alternatives]) => {
    const bodies = alternatives.map((parts) => parts.map(print).join(" ") || '""');
    return `${names.get(rule)} ::= ${bodies.join(" | ")}`;
  });
  return lines.join("\n");
}
