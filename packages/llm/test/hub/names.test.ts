import { describe, expect, test } from "vitest";
import { chooseEntries, tagOf } from "../../src/hub/choose.js";
import { matchName, parseHubName } from "../../src/hub/names.js";

describe("the GGUF that a repository gives", () => {
  const choose = (stems: string, tag?: string): string => {
    const names = stems.split(" ").map((stem) => `${stem}.gguf`);
    return chooseEntries({ label: "o/r", names }, { tag, isRepo: true })[0].replace(".gguf", "");
  };

  test.each([
    ["m-F16 m-Q8_0 m-Q4_K_M", undefined, "m-Q4_K_M"],
    ["m-F16 m-Q4_0 m-Q8_0", undefined, "m-Q8_0"],
    ["imatrix_unsloth mmproj-F16 m-Q5_K_M m-F16", undefined, "m-Q5_K_M"],
    ["m.mmproj-Q8_0 m-mmproj-Q8_0 model-name.Q8_0", "q8_0", "model-name.Q8_0"],
    ["mtp-m-Q8_0 dflash-Q8_0 eagle3-Q8_0 dspark-Q8_0 Q8_0/m-instruct-Q8_0", "Q8_0", "Q8_0/m-instruct-Q8_0"],
    ["m-MTP-Q8_0 mtp-Q8_0", "Q8_0", "m-MTP-Q8_0"],
    ["m-Q4_K_M-imat m-Q8_0-imat", "Q4_K_M", "m-Q4_K_M-imat"],
    ["m-imatrix m-imatrix-IQ4_XS", undefined, "m-imatrix-IQ4_XS"],
    ["m-Q4_K_M-imat m-UD-Q4_K_M m-Q4_K_M", "Q4_K_M", "m-Q4_K_M"],
    ["m-BF16 m-F16-v2", "F16", "m-F16-v2"],
    ["Q8_0/m-00002-of-00002 Q8_0/m-00001-of-00002 Q4_0/m", "q8_0", "Q8_0/m-00001-of-00002"],
  ])("of %s, for the tag %s, is %s", (stems, tag, expected) => {
    expect(choose(stems, tag)).toBe(expected);
  });

  test.each([
    ["m-Q4_K_M mtp-m-Q8_0 m-mmproj-Q8_0", "Q8_0"],
    ["m-Q4_K_M m-Q4_K_S", "Q4_K"],
    ["m-BF16", "F16"],
    ["m-IQ4_XS", "Q4_XS"],
    ["m-Q4_0", "Q4.0"],
  ])("of %s is none for the tag %s", (stems, tag) => {
    expect(() => choose(stems, tag)).toThrow(/has no GGUF for/);
  });

  test("is listed under a tag that gives it again", () => {
    const stems = ["m-Q4_K_M", "m-UD-Q4_K_M", "m-Q8_0-imat", "m-Q6_K-imat", "m.v2", "F16/w", "F32/w"];
    const names = stems.map((stem) => `${stem}.gguf`);
    const tags = names.map((name) => tagOf(name, names));
    expect(tags.slice(0, 5)).toEqual(["Q4_K_M", "UD-Q4_K_M", "Q8_0", "Q6_K", "v2"]);
    expect(tags.map((tag) => choose(stems.join(" "), tag))).toEqual(stems);
  });

  test("is not guessed among those of a folder on disk", () => {
    expect(() => chooseEntries({ label: ".", names: ["a-Q4_K_M.gguf", "b-Q8_0.gguf"] })).toThrow(/several models/);
  });
});

test.each([
  ["o/r", { repo: "o/r" }],
  ["hf.co/o/r:Q4_K_M", { repo: "o/r", tag: "Q4_K_M" }],
  ["hf://o/r@main", { repo: "o/r" }],
  ["https://huggingface.co/o/r/", { repo: "o/r" }],
  ["o/r@refs/pr/1:q8_0", { repo: "o/r", revision: "refs/pr/1", tag: "q8_0" }],
  ["o/r:q8_0@v1.0", { repo: "o/r", revision: "v1.0", tag: "q8_0" }],
  ...[
    "o/r/",
    "./o/r",
    "a/b/c",
    "o/m.gguf",
    "o/r@../x",
    "o/r:a:b",
    "https://huggingface.co/o/r/resolve/main/m.gguf",
  ].map((source) => [source, undefined] as const),
])("%s is the Hub name %j", (source, expected) => {
  expect(parseHubName(source)).toEqual(expected);
});

describe("a short name", () => {
  const CACHED = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-135M-Instruct@v1",
    "ggml-org/gemma-3-1b-it-GGUF:Q4_K_M",
    "ggml-org/gemma-3-1b-it-GGUF:Q8_0",
    "https://example.org/files/phi.gguf",
    "/models/Tiny/",
    "llama3.2:latest",
    "llama3.2:1b",
  ];

  test.each([
    ["smollm2-135m-instruct", 0],
    ["huggingfacetb/smollm2-135m-instruct", 0],
    ["gemma-3-1b-it:q8_0", 3],
    ["gemma-3-1b-it-GGUF:Q4_K_M", 2],
    ["gemma:q8_0", 3],
    ["phi", 4],
    ["https://example.org/files/phi.gguf?key=1", 4],
    ["tiny", 5],
    ["llama3.2", 6],
    ["llama3.2:1b", 7],
    ["smollm2", 0],
  ])("%s means one model", (name, index) => {
    expect(matchName(name, CACHED)).toBe(CACHED[index]);
  });

  test.each(["", "smol", "llama3", "llama3.2:8b", "other/phi", "/models/tiny/", "ggml-org", "*"])(
    "%j means none",
    (name) => {
      expect(matchName(name, CACHED)).toBeUndefined();
    },
  );

  test("that fits several is refused, and a beginning never removes a model", () => {
    expect(() => matchName("gemma-3-1b-it", CACHED)).toThrow(/could be any of .*Q4_K_M.*Q8_0/);
    expect(matchName("smollm2", CACHED, false)).toBeUndefined();
  });
});
