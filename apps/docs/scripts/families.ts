import { FAMILIES } from "../../../packages/llm/src/models/registry.js";

const USES = { generate: "text", embed: "embeddings", score: "reranking" } as const;

/** A Markdown table with a row for each family of the registry. */
export async function familiesTable(): Promise<string> {
  const listed = (names: readonly string[]): string => names.map((name) => `\`${name}\``).join(", ");
  const rows = FAMILIES.map(async ({ load, modelTypes, architectures }) => {
    const { title, heads } = (await load()).default;
    const uses = Object.entries(USES).flatMap(([head, use]) => (head in heads ? use : []));
    return [title, uses.join(", "), listed(modelTypes), listed(architectures)];
  });
  const header = ["family", "for", "`model_type`", "GGUF architecture"];
  return [header, header.map(() => "---"), ...(await Promise.all(rows))]
    .map((cells) => `| ${cells.join(" | ")} |`)
    .join("\n");
}
