import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { FAMILIES } from "../src/models/registry.js";

const SOURCE = new URL("../src/", import.meta.url);
const read = (path: string): string => readFileSync(new URL(path, SOURCE), "utf8");

const familyFiles = readdirSync(new URL("models", SOURCE)).filter((name) => /^(?!registry).*\.ts$/.test(name));

test("each family has a line of the registry, with the model types that its file reads", async () => {
  expect(FAMILIES).toHaveLength(familyFiles.length);
  for (const { modelTypes, load } of FAMILIES)
    expect(Object.keys((await load()).default.transformers)).toEqual(modelTypes);
});

test("nothing but the registry imports a family, and no code outside a family has its name", () => {
  const names = [...new Set(FAMILIES.flatMap(({ architectures, modelTypes }) => [...architectures, ...modelTypes]))];
  const code = readdirSync(SOURCE, { recursive: true, encoding: "utf8" })
    .map((path) => path.replaceAll("\\", "/"))
    .filter((path) => /^(formats|models|checkpoint|quantize|runtime)\/(?!generated|registry).*\.ts$/.test(path));
  const mentions = code.flatMap((path) => {
    // A vision tower is a part of its families, and an image processor is named after one.
    const isFamily = familyFiles.includes(path.slice("models/".length)) || /towers\/|parts\/vision/.test(path);
    const marks = [
      ...familyFiles.map((file) => `/${file.replace(".ts", ".js")}"`),
      ...(isFamily ? [] : names.map((name) => `"${name}"`)),
    ];
    return marks.filter((mark) => read(path).includes(mark)).map((mark) => `${path} ${mark}`);
  });
  // These are GGUF's names for two kinds of tokenizer.
  expect(mentions).toEqual(['quantize/vocabulary.ts "llama"', 'quantize/vocabulary.ts "gpt2"']);
});
