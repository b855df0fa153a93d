import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import ts from "typescript";
import { expect, test } from "vitest";

const here = fileURLToPath(import.meta.url);
const root = join(dirname(here), "../../..");
const PROGRAM = `
import { createProviderRegistry, customProvider, embed, generateText, streamText, wrapLanguageModel } from "ai";
import { plumbline } from "../src/ai-sdk/index.js";

generateText({ model: plumbline(), prompt: "" });
streamText({ model: wrapLanguageModel({ model: plumbline("a"), middleware: [] }), prompt: "" });
embed({ model: plumbline.embeddingModel("a"), value: "" });
createProviderRegistry({ plumbline }).languageModel("plumbline:a");
customProvider({ languageModels: { a: plumbline() }, fallbackProvider: plumbline });
// @ts-expect-error An embedding model writes no text.
generateText({ model: plumbline.embeddingModel("a"), prompt: "" });
`;

const typesOf = (name: string, from: string): string =>
  join(dirname(createRequire(from).resolve(`${name}/package.json`)), "dist/index.d.ts");

test.each(["ai", "ai-7"])("the provider's types fit %s, with the @ai-sdk/provider that it installs", (sdk) => {
  const paths = { ai: [typesOf(sdk, here)], "@ai-sdk/provider": [typesOf("@ai-sdk/provider", typesOf(sdk, here))] };
  const { config } = ts.readConfigFile(join(root, "tsconfig.base.json"), ts.sys.readFile);
  const options = { ...ts.convertCompilerOptionsFromJson(config.compilerOptions, root).options, paths };
  const [host, file] = [ts.createCompilerHost(options), join(dirname(here), "program.ts")];
  host.readFile = (name) => (name === file ? PROGRAM : ts.sys.readFile(name));
  const program = ts.createProgram([file], options, host);
  const checked = program
    .getSourceFiles()
    .filter(({ fileName }) => fileName === file || /src\/ai-sdk\//.test(fileName));
  expect(checked.length).toBeGreaterThan(1);
  expect(
    ts.formatDiagnostics(
      checked.flatMap((each) => program.getSemanticDiagnostics(each)),
      host,
    ),
  ).toBe("");
});
