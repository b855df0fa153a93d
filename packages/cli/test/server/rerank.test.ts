import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { expectRefusal, plumb } from "../plumb.js";
import { expectIdle, post, served, serving } from "./rig.js";

const MODEL = "xlm_roberta_rerank";
const { query, documents, ids, scores } = JSON.parse(readFileSync(golden(`models/${MODEL}/expected.json`), "utf8")) as {
  query: string;
  documents: string[];
  ids: number[][];
  scores: number[];
};
const BEST = [...scores.keys()].sort((a, b) => scores[b] - scores[a]);

test("/v1/rerank gives the documents best first, and the reranker serves nothing else", async () => {
  const reranker = await served("ranker", MODEL);
  onTestFinished(() => reranker.model.dispose());
  const server = await serving([reranker]);
  expect((await post(server, "/v1/rerank", { query, documents })).json).toMatchObject({
    model: "ranker",
    results: BEST.map((index) => ({ index, relevance_score: expect.closeTo(scores[index], 3) })),
    usage: { total_tokens: ids.flat().length },
  });

  const objects = documents.map((text) => ({ text }));
  const options = { top_n: 1, return_documents: true, raw_scores: false };
  const [index] = BEST;
  expect((await post(server, "/v2/rerank", { query, documents: objects, ...options })).json.results).toEqual([
    { index, relevance_score: expect.closeTo(1 / (1 + Math.exp(-scores[index])), 3), document: objects[index] },
  ]);

  const long = { query, documents: ["a ".repeat(200)] };
  for (const [path, body, param] of [
    ["/v1/rerank", long, "documents"],
    ["/v1/rerank", { query, documents: ["a", 1] }, "documents[1]"],
    ["/v1/rerank", { documents }, "query"],
    ["/v1/completions", { model: "ranker", prompt: "a" }, "model"],
    ["/v1/embeddings", { model: "ranker", input: "a" }, "model"],
  ] as const) {
    expect(await post(server, path, body)).toMatchObject({ status: 400, json: { error: { param } } });
  }
  expect((await post(server, "/rerank", { ...long, truncate: true })).json.usage.total_tokens).toBe(128);
  await expectIdle(server);
});

test("plumb rerank scores its arguments and then the lines of stdin", async () => {
  const flags = [
    "rerank",
    "-m",
    golden(`models/${MODEL}`),
    "--backend",
    "cpu",
    "--numerics",
    "exact",
    "--query",
    query,
  ];
  const { stdout } = await plumb([...flags, "--json", documents[0]], `${documents[1]}\n`);
  expect(JSON.parse(stdout)).toEqual({ scores: scores.slice(0, 2).map((score) => expect.closeTo(score, 3)) });
  expectRefusal(await plumb(flags, ""), /no document/);
});
