/** From the bottom up. A name may import only from rows above its own, so two in one row know nothing of each other. */
const LAYERS = {
  packages: [["vocab"], ["codecs", "ir"], ["executor"], ["conform", "llm"], ["cli"]],
  "packages/executor/src": [
    ["base"],
    ["platform"],
    ["workers", "plan"],
    ["backend"],
    ["webgpu", "reference", "cpu"],
    ["gpu"],
    ["partition"],
    ["cascade"],
    ["engine", "programs"],
    ["profile"],
    ["executor"],
    ["index.ts", "backends.ts", "internal.ts"],
  ],
  "packages/llm/src": [
    ["base"],
    ["hub", "workers"],
    ["platform"],
    ["formats"],
    ["text", "models"],
    ["checkpoint"],
    ["grammar", "images", "lora", "vision"],
    ["generation"],
    ["chat"],
    ["embedding"],
    ["runtime"],
    ["worker"],
    ["compare", "ai-sdk"],
    ["quantize"],
    ["index.ts"],
  ],
};

/** An import, seen from the deepest folder that holds both ends: between two of its files or folders. */
function betweenSiblings({ from, to }) {
  const [source, target] = [from.split("/"), to.split("/")];
  const depth = source.findIndex((part, index) => part !== target[index]);
  return { folder: source.slice(0, depth).join("/"), source: source[depth], target: target[depth], from, to };
}

function layerProblem({ folder, source, target, from, to }) {
  const rows = LAYERS[folder];
  if (!rows) return [];
  const levelOf = (name) => rows.findIndex((row) => row.includes(name));
  const homeless = [source, target].find((name) => levelOf(name) < 0);
  if (homeless) return `${folder}/${homeless} has no layer: move it, or list it in scripts/layer-rules.mjs.`;
  return levelOf(target) < levelOf(source) ? [] : `${from} imports ${to}, but ${target} is not below ${source}.`;
}

/** The shortest chain of sibling imports that starts with `first` and comes back to where it began. */
function circleThrough(first, edges) {
  const chains = new Map([[first.target, [first]]]);
  for (const [name, chain] of chains) {
    if (name === first.source) return chain;
    for (const edge of edges.get(`${first.folder}/${name}`) ?? []) {
      if (!chains.has(edge.target)) chains.set(edge.target, [...chain, edge]);
    }
  }
}

/** What is wrong with a list of `{ from, to, specifier }`, whose paths start at the repository's root. */
export function problemsOf(imports) {
  const siblings = imports.map(betweenSiblings);
  const edges = new Map();
  for (const edge of siblings) {
    const key = `${edge.folder}/${edge.source}`;
    edges.set(key, [...(edges.get(key) ?? []), edge]);
  }
  const circles = siblings.flatMap((edge) => {
    // Layers leave no room for a circle, and name the import to blame.
    const chain = LAYERS[edge.folder] ? undefined : circleThrough(edge, edges);
    if (!chain) return [];
    const names = chain.map(({ source }) => source).sort();
    return [[`${edge.folder}:${names}`, `A circle: ${chain.map(({ from, to }) => `${from} → ${to}`).join("; ")}.`]];
  });
  const intrusions = imports
    .filter((each) => each.specifier.startsWith(".") && betweenSiblings(each).folder === "packages")
    .map(({ from, to }) => `${from} reaches ${to} by its path, not through a public entry.`);
  return [...new Set([...siblings.flatMap(layerProblem), ...new Map(circles).values(), ...intrusions])];
}
