import * as ir from "@plumbline/ir";
import { cases, NUMERICS } from "../define.js";
import { ROWS_PER_FILL } from "../fills.js";
import type { Scene } from "../scene.js";

const WIDTH = 64;
const EXPERTS = 5;
const SOFTMAX = { used: 2, scoring: "softmax", renormalize: true, scale: 1 } as const;

/** Routes from logits that the backend is given exactly, so that no rounding can change one. */
function routesOf(scene: Scene): ir.Value {
  return ir.topK(scene.input(EXPERTS), SOFTMAX);
}

export const expertCases = [
  ...cases("top_k", {
    shapes: { routing: ["softmax", "renormalized", "sigmoid", "biased"], experts: [131] },
    // Whole numbers and zeros tie.
    inputs: { rows: [1, 3, 33], fill: ["normal", "outliers", "integers", "zero"] },
    build({ routing, experts }, scene) {
      const scoring = routing === "sigmoid" || routing === "biased" ? "sigmoid" : "softmax";
      const renormalize = routing === "renormalized" || routing === "biased";
      const bias = routing === "biased" ? scene.vector(experts) : undefined;
      return ir.topK(scene.input(experts), { used: 6, scoring, renormalize, scale: 2.5 }, bias);
    },
  }),
  ...cases("top_k.scales", {
    shapes: { experts: [19], limit: [3] },
    inputs: { rows: [1, 3], fill: ["normal", "integers"] },
    build: ({ experts }, scene) => ir.topK(scene.input(experts), SOFTMAX, undefined, scene.vector(experts, 1)),
  }),
  ...cases("router", {
    shapes: { numerics: NUMERICS },
    inputs: { rows: [1, 33], fill: ["normal", "sparse"] },
    build: (_, scene) => ir.router(scene.input(WIDTH), { weight: scene.matrix("f32", EXPERTS, WIDTH) }),
  }),
  ...cases("experts.gated", {
    shapes: { numerics: NUMERICS },
    // With zeros for logits, two experts get every row.
    inputs: { rows: [1, 5, 33, 70], fill: ["normal", "outliers", "zero"] },
    build(_, scene) {
      const [x, routes] = [scene.input(WIDTH), routesOf(scene)];
      const gate = ir.expertGateUp(x, routes, scene.matrix("q4_0", EXPERTS * 96, WIDTH));
      const up = ir.expertGateUp(x, routes, scene.matrix("q5_1", EXPERTS * 96, WIDTH));
      return ir.expertDown(ir.siluMul(gate, up), routes, scene.matrix("q8_0", EXPERTS * 24, 96));
    },
  }),
  // One workgroup takes a whole expert.
  ...cases("experts.narrow", {
    shapes: { numerics: ["exact"], limit: [1] },
    inputs: { fill: ["normal"] },
    build(_, scene) {
      const [x, routes] = [scene.input(WIDTH), routesOf(scene)];
      const [gate, up] = [0, 1].map(() => ir.expertGateUp(x, routes, scene.matrix("f32", EXPERTS * 8, WIDTH)));
      return ir.expertDown(ir.siluMul(gate, up), routes, scene.matrix("f32", EXPERTS * 24, 8));
    },
  }),
  // As in gpt-oss.
  ...cases("experts.biased", {
    shapes: { numerics: ["fast"], limit: [33] },
    inputs: { rows: [1, 5, 33], fill: ["normal", "zero"] },
    build(_, scene) {
      const [x, routes] = [scene.input(WIDTH), routesOf(scene)];
      const biased = (rows: number, columns: number) =>
        [scene.matrix("mxfp4", EXPERTS * rows, columns), scene.vector(EXPERTS * rows)] as const;
      const [gate, up] = [0, 1].map(() => ir.expertGateUp(x, routes, ...biased(32, WIDTH)));
      return ir.expertDown(ir.clampedSwiglu(gate, up, { limit: 1, alpha: 1.702 }), routes, ...biased(24, 32));
    },
  }),
  // For a few rows, one workgroup takes all of a row's routes and blends them.
  ...cases("experts.blended", {
    shapes: { shared: ["none", "gated"], numerics: NUMERICS, limit: [5] },
    inputs: { rows: [1, 5], fill: ["normal", "zero"] },
    build({ shared }, scene) {
      const routes = ir.topK(scene.input(EXPERTS), { ...SOFTMAX, used: 3 });
      const bias = shared === "gated" ? scene.vector(EXPERTS * 24) : undefined;
      const results = ir.expertDown(scene.input(3 * 608), routes, scene.matrix("q4_0", EXPERTS * 24, 608), bias);
      if (shared === "none") return ir.blend(results, routes);
      return ir.add(scene.input(24), ir.blend(results, routes, scene.input(24), scene.input(1)));
    },
  }),
  // Codebooks and zeros.
  ...cases("experts.formats", {
    shapes: { numerics: NUMERICS },
    inputs: { rows: [1, 5, 33] },
    build(_, scene) {
      const [x, routes] = [scene.input(256), routesOf(scene)];
      const [gate, up] = (["iq3_s", "iq1_m"] as const).map((format) =>
        ir.expertGateUp(x, routes, scene.matrix(format, EXPERTS * 32, 256)),
      );
      return ir.expertDown(ir.siluMul(gate, up), routes, scene.matrix("int4z_f16_32", EXPERTS * 24, 32));
    },
  }),
  // An expert lies across each seam between the parts of the matrix.
  ...cases("experts.split", {
    shapes: { numerics: ["fast"], limit: [33], binding: [81_920] },
    inputs: { rows: [1, 4, 33], fill: ["normal", "sparse"] },
    build: (_, scene) => ir.expertGateUp(scene.input(64), routesOf(scene), scene.matrix("f32", EXPERTS * 136, 64)),
  }),
  // Routes numbered `EXPERTS` are to experts that another executor holds.
  ...cases("experts.held", {
    shapes: { numerics: ["fast"], limit: [33] },
    inputs: { rows: [1, 4, 33] },
    build(_, scene) {
      const table = Array.from({ length: ROWS_PER_FILL }, (_, token) => {
        const chosen = [token % (EXPERTS + 1), token % 3 === 0 ? EXPERTS : (token + 1) % EXPERTS];
        return [...chosen, ...chosen.map((expert) => (expert < EXPERTS ? scene.random.uniform() : 0))];
      });
      const [x, routes] = [scene.input(WIDTH), scene.given(...table)];
      const weight = scene.matrix("q8_0", EXPERTS * 24, WIDTH);
      const matmul = { op: "expert_gate_up", weight, experts: EXPERTS, used: 2, perRoute: false } as const;
      const results = scene.graph.append(matmul, [x, routes], 48);
      return scene.graph.append({ op: "blend", used: 2 }, [results, routes], 24);
    },
  }),
  // The second takes a buffer that was in use before it.
  ...cases("receive", {
    shapes: { width: [45] },
    inputs: { rows: [1, 3, 70] },
    build({ width }, scene) {
      const x = scene.input(width);
      return ir.epReduce(ir.epReduce(x, ir.receive(scene.graph, width, x)), ir.receive(scene.graph, width));
    },
  }),
  ...cases("blend", {
    shapes: { shared: ["none", "plain", "gated"] },
    inputs: { rows: [1, 3, 33], fill: ["normal", "outliers", "zero"] },
    build({ shared }, scene) {
      const [residual, results, routes] = [scene.input(45), scene.input(90), routesOf(scene)];
      if (shared === "none") return ir.blend(results, routes);
      return ir.add(
        residual,
        ir.blend(results, routes, scene.input(45), shared === "gated" ? scene.input(1) : undefined),
      );
    },
  }),
];
