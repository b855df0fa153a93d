import { describe, expect, it } from "vitest";
import { matches } from "../src/cases/index.js";
import { runCases } from "../src/index.js";
import { opened } from "./support/opened.js";
import { collect, complaints, resultsOf, shapesWithout, THOROUGH } from "./support/run.js";

const MINUTES = 60_000;

describe("the CPU", () => {
  const subject = opened("cpu");

  it("passes every case, and the bounds leave next to nothing undecided", { timeout: 10 * MINUTES }, async () => {
    const results = await resultsOf(
      subject(),
      shapesWithout(THOROUGH ? [] : ["trap.binding_limit", "tiles=65535", "tiles=65536"]),
    );
    expect(complaints(results)).toEqual([]);
    const doubtful = results.filter(({ undecided }) => undecided > 0);
    expect(doubtful.filter(({ id }) => !matches(id, "sample"))).toEqual([]);
    expect(doubtful.length).toBeLessThan(5);
    expect(
      results.filter(({ id, checked }) => checked === 0 && !matches(id, "copy") && !matches(id, "non_finite")),
    ).toEqual([]);
  });
});

describe("the reference", () => {
  const subject = opened("reference");

  it("passes, though it shares no runner with the bounds", async () => {
    const filters = [
      "fusion",
      "copy",
      "rope",
      "gelu",
      "layer_norm",
      "paged_attention.fused",
      "sample.feedback",
      "linear.edges",
    ];
    const results = await collect(runCases(subject(), THOROUGH ? [] : filters));
    expect(results.length).toBeGreaterThanOrEqual(500);
    expect(complaints(results)).toEqual([]);
  });
});
