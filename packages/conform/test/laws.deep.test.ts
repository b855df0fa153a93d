import { describe, it } from "vitest";
import { openSubject } from "../src/index.js";
import { interpretedSubject } from "../src/subjects/subject.js";
import { expectLawful } from "./support/lawful.js";
import { DEVICES } from "./support/run.js";

describe("random graphs obey every law", () => {
  it("on the reference", async () => expectLawful(await openSubject({ backend: "reference" }), 10));
  it("on the CPU", async () => expectLawful(await openSubject({ backend: "cpu", threads: 2 }), 8));
  it("in the interpreter", () => expectLawful(interpretedSubject(DEVICES.matrix), 4));
});
