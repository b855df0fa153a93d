import { storageOf } from "@plumbline/codecs";
import * as ir from "@plumbline/ir";
import type { PolicyName } from "@plumbline/vocab/internal";
import { type Model, modelOf } from "../cases/define.js";
import { ropeOf, type Scene } from "../cases/scene.js";

export const RECIPE_FILLS = ["normal", "sparse", "zero"] as const;
export const RECIPE_LIMITS = { layers: 6, width: 512, sequences: 3, rows: 20 } as const;

/** Every field is taken in a way that fits the graph so far, so any layer is valid and recipes shrink freely. */
export interface Layer {
  readonly kind: LayerKind;
  /** How many values back its input is. */
  readonly back: number;
  readonly width: number;
  /** Of its matrices. Rows that are not whole blocks get f16. */
  readonly format: ir.WeightFormat;
  /** Whether its value is read back even if it is not the last. */
  readonly output: boolean;
}

/** A graph and a batch, as plain data. */
export interface Recipe {
  readonly seed: number;
  readonly numerics: PolicyName;
  readonly width: number;
  readonly layers: readonly Layer[];
  readonly fill: (typeof RECIPE_FILLS)[number];
  /** The length of each sequence. */
  readonly rows: readonly number[];
}

export function formatFor(format: ir.WeightFormat, columns: number): ir.WeightFormat {
  return columns % (format === "f8_e4m3" ? 32 : storageOf(format).blockValues) === 0 ? format : "f16";
}

function project(x: ir.Value, { format, width }: Layer, scene: Scene, to = width): ir.Value {
  return scene.linear(x, formatFor(format, x.width), to, to % 2 === 1);
}

function attend(x: ir.Value, layer: Layer, scene: Scene): ir.Value {
  const headDim = 2 + (layer.width % 34);
  const [q, k, v] = [2, 1, 1].map((heads) => project(x, layer, scene, heads * headDim));
  const normed = layer.back % 2 === 0 ? [q, k] : [q, k].map((each) => ir.qkNorm(each, scene.norm(headDim)));
  const [query, key] = normed.map((each) => ir.rope(each, ropeOf(headDim, "adjacent")));
  return ir.pagedAttention(query, ir.kvWrite(key, v, headDim));
}

const LAYERS = {
  gelu: (x) => ir.gelu(x),
  doubled: (x) => ir.add(x, x),
  rms_norm: (x, _, scene) => ir.rmsNorm(x, scene.norm(x.width)),
  layer_norm: (x, _, scene) => ir.layerNorm(x, { ...scene.norm(x.width), bias: scene.vector(x.width) }),
  linear: (x, layer, scene) => project(x, layer, scene),
  residual: (x, layer, scene) => ir.add(x, project(x, layer, scene, x.width)),
  gated: (x, layer, scene) => ir.siluMul(project(x, layer, scene), project(x, layer, scene)),
  attention: attend,
} satisfies Record<string, (x: ir.Value, layer: Layer, scene: Scene) => ir.Value>;

export type LayerKind = "gelu" | "doubled" | "rms_norm" | "layer_norm" | "linear" | "residual" | "gated" | "attention";
export const LAYER_KINDS = Object.keys(LAYERS) as LayerKind[];

export function modelFrom({ seed, width, layers }: Recipe): Model {
  return modelOf(`graph ${seed}`, (scene) => {
    const values = [scene.input(width)];
    for (const layer of layers) {
      const x = values[Math.max(0, values.length - 1 - layer.back)];
      values.push(LAYERS[layer.kind](x, layer, scene));
    }
    return values.filter((_, index) => index === layers.length || layers[index - 1]?.output);
  });
}
