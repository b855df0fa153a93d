import { type Backend, cpuBackend, referenceBackend, stagesFor } from "@plumbline/executor/backends";
import { baseOf } from "@plumbline/vocab/internal";
import { describe, expect, it } from "vitest";
import { matches, SHAPES, selectShapes } from "../src/cases/index.js";
import { WEIGHT_FORMATS } from "../src/cases/scene.js";
import { planFor } from "../src/run/rig.js";
import { interpretedSubject } from "../src/subjects/subject.js";
import { DEVICES, HUGE, shapesWithout } from "./support/run.js";

const IDS = SHAPES.flatMap(({ cases }) => cases.map(({ id }) => id));

describe("case ids", () => {
  it("are distinct, and each selects its own case alone", () => {
    expect(new Set(IDS).size).toBe(IDS.length);
    expect(IDS.length).toBeGreaterThan(1500);
    for (const shape of SHAPES) {
      const { id } = shape.cases[0];
      expect(IDS.filter((other) => matches(other, id))).toEqual([id]);
    }
  });

  it("seed the weights and the steps", async () => {
    const draw = async (rows: number) => {
      const [shape] = selectShapes([`linear.formats:format=q4_0;numerics=fast;rows=${rows};fill=normal`]);
      const { graph, read } = shape.model();
      const weights = await Promise.all(graph.nodes.map((node) => "weight" in node && read(node.weight, 0, 2)));
      return { weights, script: shape.cases[0].script() };
    };
    expect(await draw(3)).toEqual(await draw(3));
    expect((await draw(33)).script[0][0].tokens.slice(0, 3)).not.toEqual((await draw(3)).script[0][0].tokens);
  });

  it("match a filter by whole parts", () => {
    const id = "linear.formats:format=q4_0;rows=33";
    for (const filter of ["linear", "linear.formats", "rows=33", "linear:rows=33;format=q4_0"]) {
      expect(matches(id, filter), filter).toBe(true);
    }
    for (const filter of ["line", "rows=3", "rope:rows=33"]) expect(matches(id, filter), filter).toBe(false);
    expect(() => selectShapes(["linear", "lineal"])).toThrow(/No case matches "lineal".*rms_norm.*Fix:/s);
  });
});

const GRAPHS = shapesWithout(HUGE).map((shape) => ({ shape, graph: shape.model().graph }));

/** What runs in some step of some case: `kernel`, `kernel op`, `kernel op format`, and `rule`. */
function reached(backend: Backend): Set<string> {
  const stages = GRAPHS.flatMap(({ shape, graph }) => {
    const plan = planFor(backend, graph, shape.settings);
    const steps = shape.cases.flatMap(({ script }) => script());
    const counts = steps.map((spans) => ({
      tokens: spans.reduce((sum, span) => sum + span.tokens.length, 0),
      outputs: spans.reduce((sum, span) => sum + span.outputs, 0),
    }));
    return [...new Set(counts.flatMap((count) => stagesFor(plan, count)))];
  });
  const groups = stages.flatMap((stage) => stage.groups);
  return new Set(
    groups.flatMap(({ kernel, rule = kernel, nodes }) => [
      kernel,
      rule,
      ...nodes.map(({ op }) => baseOf(op)),
      ...nodes.flatMap((node) => ("weight" in node ? `${kernel} ${baseOf(node.op)} ${node.weight.format}` : [])),
    ]),
  );
}

const BACKENDS = {
  reference: referenceBackend,
  cpu: cpuBackend(),
  "a portable GPU": interpretedSubject(DEVICES.portable).backend(),
  "a GPU with matrix units": interpretedSubject(DEVICES.matrix).backend(),
};

describe.each(Object.entries(BACKENDS))("the cases, on %s", (_name, backend) => {
  const seen = reached(backend);
  const missing = (names: readonly string[]): string[] => names.filter((name) => !seen.has(name));

  it("reach every kernel and every op", () => {
    expect(missing(backend.kernels.flatMap(({ id, ops }) => [id, ...ops]))).toEqual([]);
  });

  it("reach every fusion rule", () => {
    const usable = backend.rules.filter(({ kernel }) => backend.kernels.some(({ id }) => id === kernel));
    expect(missing(usable.map(({ id }) => id))).toEqual([]);
  });

  it("give every weight format to every kernel that reads matrices", () => {
    const readers = backend.kernels.flatMap(({ id, ops }) =>
      ops.filter((op) => op === "linear" || op === "embed").map((op) => `${id} ${op}`),
    );
    expect(WEIGHT_FORMATS).toHaveLength(37);
    expect(missing(readers.flatMap((reader) => WEIGHT_FORMATS.map((format) => `${reader} ${format}`)))).toEqual([]);
  });
});
