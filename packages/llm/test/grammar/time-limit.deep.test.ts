import { expect, test } from "vitest";
import { allows } from "./judge.js";

test("a schema that would take minutes fails at the time limit, while others go on", async () => {
  // Each is given up on within its own bound, but there are many.
  const allOf = Array.from({ length: 2000 }, (_, index) => ({ pattern: `${index}.{30}$` }));
  const slow = allows({ allOf }, "1", { strict: false }).catch((error) => error);
  expect(await Promise.race([slow, allows({ type: "null" }, "null")])).toBe(true);
  expect(await slow).toMatchObject({ code: "bad-schema", message: expect.stringContaining("limit of 10000 ms") });
  expect(await allows({ type: "boolean" }, "true")).toBe(true);
});
