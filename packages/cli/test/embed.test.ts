import { expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { expectRefusal, plumb } from "./plumb.js";

const BERT = ["-m", golden("models/bert"), "--backend", "cpu", "--threads", "1"];

test("embed gives the same unit vectors for lines of stdin as for their ids", async () => {
  const piped = await plumb(["embed", ...BERT, "--json"], "a b\r\nc\r\n");
  const byIds = await plumb(["embed", ...BERT, "--json", "--tokens", "2,5,6,3", "--tokens", "2,7,3"]);
  const { embeddings } = JSON.parse(piped.stdout);
  expect(embeddings).toHaveLength(2);
  expect(Math.hypot(...embeddings[0])).toBeCloseTo(1, 5);
  expect(JSON.parse(byIds.stdout)).toEqual({ embeddings });
});

test("a text past the limit, and generating from an encoder, are refused", async () => {
  expectRefusal(await plumb(["embed", ...BERT, "a ".repeat(127)]), /129 tokens; the context holds 128/);
  expectRefusal(await plumb(["run", ...BERT, "a"]), /embeds text/);
});
