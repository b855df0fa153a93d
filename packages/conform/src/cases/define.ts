import type { WeightReader } from "@plumbline/executor";
import type { Graph, Value } from "@plumbline/ir";
import type { CacheFormat, PolicyName, StateFormat } from "@plumbline/vocab/internal";
import { type Fill, tokensOf } from "./fills.js";
import { Random } from "./random.js";
import { Scene } from "./scene.js";
import { MOST_ROWS, type Script, spanOf } from "./steps.js";

/** How a graph is planned. A shape axis with one of these names sets it. */
export interface Settings {
  readonly numerics: PolicyName;
  /** Whether it is planned as a vision tower is, which may round more. */
  readonly tower?: boolean;
  /** As `--activations` takes it. */
  readonly activations?: string;
  /** In place of the policy's formats. */
  readonly kv?: CacheFormat;
  readonly state?: StateFormat;
  /** A fusion to opt in to. */
  readonly fuse?: string;
  /** The most rows in a step. At 1, kernels are built for decoding alone. */
  readonly limit: number;
  readonly fused: boolean;
  /** Lowers a GPU's binding limit to this many bytes. */
  readonly binding?: number;
  /** Gives the caches that keep this many positions a pool of their own. */
  readonly pool?: number;
}

export const DEFAULT_SETTINGS: Settings = { numerics: "exact", limit: MOST_ROWS, fused: true };
export const NUMERICS = ["exact", "fast"] as const;

export interface Model {
  readonly graph: Graph;
  readonly read: WeightReader;
}

export interface Case {
  /** `linear.formats:format=q4_0;numerics=fast;rows=33;fill=outliers`. It is also the seed. */
  readonly id: string;
  script(): Script;
}

/** The cases that share one loaded graph, and so one set of compiled kernels. */
export interface Shape {
  readonly id: string;
  readonly settings: Settings;
  readonly cases: readonly Case[];
  /** Whether each case ends in a step that must be rejected as not finite. */
  readonly rejected: boolean;
  model(): Model;
}

type Axes = Readonly<Record<string, readonly (string | number | boolean)[]>>;
type Point<A extends Axes> = { readonly [Name in keyof A]: A[Name][number] };

interface Definition<S extends Axes, I extends Axes> {
  /** Axes that change the graph or its plan. Each point costs a load. */
  readonly shapes: S & { readonly [Name in keyof Settings]?: readonly Settings[Name][] };
  /** Axes that change only the steps. Points with more `rows` than the shape's `limit` are left out. */
  readonly inputs: I;
  readonly rejected?: boolean;
  /** The values to check. */
  build(shape: Point<S>, scene: Scene): Value | Value[];
  /** By default one step, of `rows` rows of `fill`. */
  script?(point: Point<S> & Point<I>, random: Random): Script;
}

function pointsOf<A extends Axes>(axes: A): Point<A>[] {
  let points: object[] = [{}];
  for (const [name, values] of Object.entries(axes)) {
    points = points.flatMap((point) => values.map((value) => ({ ...point, [name]: value })));
  }
  return points as Point<A>[];
}

function idOf(suite: string, point: object): string {
  const parts = Object.entries(point).map(([name, value]) => `${name}=${value}`);
  return `${suite}:${parts.join(";")}`;
}

function oneStep({ rows = 1, fill = "normal" }: { rows?: number; fill?: Fill }, random: Random): Script {
  return [[spanOf(tokensOf(random, fill, rows))]];
}

/** Builds a graph whose weights follow from `seed`. */
export function modelOf(seed: string, build: (scene: Scene) => Value | Value[]): Model {
  const scene = new Scene(new Random(seed));
  return { graph: scene.graph.finish(...[build(scene)].flat()), read: scene.read };
}

/** A case for each point of the product of the axes. */
export function cases<const S extends Axes, const I extends Axes>(
  suite: string,
  { shapes, inputs, build, script = oneStep, rejected = false }: Definition<S, I>,
): Shape[] {
  return pointsOf<S>(shapes).map((shape) => {
    const id = idOf(suite, shape);
    const settings = { ...DEFAULT_SETTINGS, ...shape };
    const fitting = pointsOf(inputs).filter(({ rows = 1 }) => Number(rows) <= settings.limit);
    return {
      id,
      settings,
      rejected,
      model: () => modelOf(id, (scene) => build(shape, scene)),
      cases: fitting.map((input) => {
        const point = { ...shape, ...input };
        const caseId = idOf(suite, point);
        return { id: caseId, script: () => script(point, new Random(caseId)) };
      }),
    };
  });
}
