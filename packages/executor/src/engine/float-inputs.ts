// The rows that a request gives to a graph's `receive` nodes.
import type { Graph, Node } from "@plumbline/ir";
import { expectInput } from "../base/checks.js";
import { ExecutorError } from "../base/errors.js";

/** By the name of each `receive` node, its rows side by side. A graph with only one also takes those rows alone. */
export type FloatInputs = Float32Array | Readonly<Record<string, Float32Array>>;

export interface FloatInput {
  readonly node: Node;
  readonly rows: Float32Array;
}

/** An image has millions of values, over which `every` takes several times as long. */
export function expectFiniteFloats(name: string, values: Float32Array): void {
  if (!(values instanceof Float32Array)) {
    const kind = values == null ? values : `of type ${Object(values).constructor?.name}`;
    throw new ExecutorError(
      "invalid-input",
      `${name} is ${kind}; expected a Float32Array.`,
      "convert it with Float32Array.from.",
    );
  }
  let index = 0;
  while (index < values.length && values[index] * 0 === 0) index++;
  expectInput(index === values.length, `${name}[${index}]`, values[index], "a finite number");
}

/** The engine itself fills one that looks up n-grams. */
export function receiversOf({ nodes }: Graph): Node[] {
  return nodes.filter((node) => node.op === "receive" && !("ngrams" in node));
}

/** Checks that each input is there, with `count` rows, or else with as many as the first has. */
export function floatInputsOf(graph: Graph, inputs: FloatInputs = {}, count?: number, areLent = false): FloatInput[] {
  const receivers = receiversOf(graph);
  const names = receivers.map(({ name }) => name);
  const named: Record<string, unknown> = ArrayBuffer.isView(inputs) ? { [names[0] ?? "rows"]: inputs } : { ...inputs };
  if (Object.keys(named).sort().join() !== names.toSorted().join()) {
    const [wanted, found] = [names, Object.keys(named)].map((each) => each.join(", ") || "none");
    const fix = "give `evaluate` a Float32Array for each `receive` node, by its name.";
    throw new ExecutorError(
      "invalid-input",
      `The graph's float inputs are: ${wanted}. The request has: ${found}.`,
      fix,
    );
  }
  let expected = count;
  return receivers.map((node) => {
    const { name, width } = node;
    const rows = named[name] as Float32Array;
    if (!areLent) expectFiniteFloats(`the input ${name}`, rows);
    const fits = rows.length > 0 && rows.length === width * (expected ?? Math.round(rows.length / width));
    expectInput(fits, `the length of ${name}`, rows.length, `${expected ?? "one or more"} rows of ${width} values`);
    expected = rows.length / width;
    return { node, rows };
  });
}
