import { type GraphBuilder, GraphError, type Value } from "./builder.js";
import type { Routing, Weight } from "./graph.js";
import { elementwise, outputRows } from "./ops.js";
import { split } from "./recurrent.js";
import { expectShape, plain, vector } from "./shapes.js";

/** Kernels keep a few words for each expert in workgroup memory. */
const MOST_EXPERTS = 1024;

export function topK(
  logits: Value,
  { used, scoring, renormalize, scale }: Routing,
  bias?: Weight,
  scales?: Weight,
): Value {
  expectShape(
    logits.width <= MOST_EXPERTS,
    `${logits.name} has ${logits.width} experts; the limit is ${MOST_EXPERTS}.`,
  );
  const fits = Number.isInteger(used) && used >= 1 && used <= logits.width;
  expectShape(fits, `top_k is to choose ${used} of ${logits.width} experts.`);
  expectShape(!bias || scoring === "sigmoid", `${bias?.name} is a bias for sigmoid routing, not for ${scoring}.`);
  const weights = {
    ...(bias && { bias: vector(bias, logits.width) }),
    ...(scales && { scales: vector(scales, logits.width) }),
  };
  return logits.graph.append({ op: "top_k", used, scoring, renormalize, scale, ...weights }, [logits], 2 * used);
}

function routingOf({ name, operation, inputs, width }: Value): { experts: number; used: number } {
  if (operation.op === "embed" && operation.by === "first") return { experts: width / 2, used: width / 2 };
  if (operation.op !== "top_k") throw new GraphError("bad-graph", `${name} is not routes.`, "pass the result of topK.");
  return { experts: inputs[0].width, used: operation.used };
}

function routed(
  op: "expert_gate_up" | "expert_down",
  x: Value,
  routes: Value,
  weight: Weight,
  bias?: Weight,
  { experts, used } = routingOf(routes),
): Value {
  const perRoute = op === "expert_down";
  const width = weight.columns * (perRoute ? used : 1);
  expectShape(
    weight.rows % experts === 0,
    `${weight.name} has ${weight.rows} rows, which ${experts} experts cannot share.`,
  );
  expectShape(
    x.width === width && x.rows === routes.rows,
    `${x.name} has ${x.width} values; ${weight.name} takes ${width}.`,
  );
  return x.graph.append(
    { op, weight: plain(weight), ...(bias && { bias: vector(bias, weight.rows) }), experts, used, perRoute },
    [x, routes],
    (used * weight.rows) / experts,
  );
}

/** `weight` has every expert's gate rows, or every expert's up rows, one expert after another. `bias` has a value a row. */
export function expertGateUp(x: Value, routes: Value, weight: Weight, bias?: Weight): Value {
  return routed("expert_gate_up", x, routes, weight, bias);
}

export function expertDown(x: Value, routes: Value, weight: Weight, bias?: Weight): Value {
  return routed("expert_down", x, routes, weight, bias);
}

/**
 * Multiplies each head of x by its own share of the weight's rows. Heads are routed as experts are: `heads` is an
 * `embed` by "first" whose row has the numbers from 0, one for each head, and then as many ones.
 */
export function linearByHead(x: Value, heads: Value, weight: Weight): Value {
  return expertDown(x, heads, weight);
}

/** `gate` is one value a row, and scales `shared`. */
export function blend(results: Value, routes: Value, shared?: Value, gate?: Value): Value {
  const { used } = routingOf(routes);
  const width = results.width / used;
  const fits =
    Number.isInteger(width) && (shared?.width ?? width) === width && (!gate || (!!shared && gate.width === 1));
  const inputs = [results, routes, shared, gate].filter((input) => input !== undefined);
  expectShape(
    fits,
    `blend of ${used} experts cannot take values of widths ${inputs.map((input) => input.width).join(", ")}.`,
  );
  return results.graph.append({ op: "blend", used }, inputs, width);
}

export function epReduce(a: Value, b: Value): Value {
  return elementwise("ep_reduce", a, b);
}

/**
 * LoRA: `base` plus scale·B·A·x, with the matrices of each row's adapter. Adapters are routed as experts are: `a` and
 * `b` have one adapter's rows after another's, and `routes` is an `embed` by "adapter". A row of its table has an
 * adapter's place among the n, and its scale; or (n, 0) to apply none. Pad the rank, and each adapter's rows of `b`, with
 * zeros to a multiple of 8.
 */
export function lora(base: Value, x: Value, routes: Value, a: Weight, b: Weight): Value {
  expectShape(routes.width === 2, `${routes.name} has ${routes.width} values; expected an adapter and its scale.`);
  const routing = { experts: a.rows / b.columns, used: 1 };
  expectShape(
    Number.isInteger(routing.experts),
    `${a.name} has ${a.rows} rows; expected ${b.columns} for each adapter.`,
  );
  const own = x.rows === routes.rows ? routes : outputRows(routes);
  const padded = routed(
    "expert_down",
    routed("expert_gate_up", x, own, a, undefined, routing),
    own,
    b,
    undefined,
    routing,
  );
  const update = padded.width === base.width ? padded : split(padded, 0, base.width);
  return base.graph.append({ op: "blend", used: 1 }, [update, own, base], base.width);
}

/** An input of `width` floats a row, which each request supplies. */
export function receive(graph: GraphBuilder, width: number, ...sent: Value[]): Value {
  return graph.append({ op: "receive" }, sent, width, "tokens");
}
