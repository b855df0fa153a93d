// Holds the source to its layers, and forbids import circles between files or folders. Imports of types count.
import { cruise } from "dependency-cruiser";
import { problemsOf } from "./layer-rules.mjs";

const { output } = await cruise(["packages"], {
  includeOnly: "^packages/[^/]+/src/",
  exclude: "/generated/",
  tsPreCompilationDeps: true,
  skipAnalysisNotInRules: true,
  enhancedResolveOptions: { exportsFields: ["exports"], conditionNames: ["plumbline-source", "node"] },
});
const imports = output.modules.flatMap(({ source, dependencies }) =>
  dependencies.map(({ resolved, module }) => ({ from: source, to: resolved, specifier: module })),
);
const problems = problemsOf(imports);
for (const problem of problems) console.error(problem);
console.log(`Checked ${imports.length} imports in ${output.modules.length} files: ${problems.length} problems.`);
process.exitCode = problems.length > 0 ? 1 : 0;
