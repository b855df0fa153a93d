import { it } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { openSubject } from "../src/index.js";
import { expectLawful } from "./support/lawful.js";

describeGpu("random graphs obey every law", () => {
  it("on WebGPU", { timeout: 600_000 }, async () => expectLawful(await openSubject({ backend: "gpu" }), 1));
});
