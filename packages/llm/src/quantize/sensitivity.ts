import { decodeValues } from "@plumbline/codecs";
import type { WeightFormat } from "@plumbline/ir";
import { unpacked } from "../checkpoint/build.js";
import { Mean, Prediction } from "../compare/statistics.js";
import { paddedBytes } from "../formats/gguf/writer.js";
import { readValues, type Tensor, tensorBytes } from "../formats/tensor.js";
import { layerOf } from "../models/parts/config.js";
import { fits, isNativeMxfp4, moduleOf } from "./assign.js";
import type { Offer } from "./budget.js";
import { type Importance, type Passages, spread } from "./calibrate.js";
import type { Encoders } from "./encoders.js";
import type { Trials } from "./trials.js";

/** The others are no better than one of these at the same size. */
const CANDIDATES: readonly WeightFormat[] = [
  ...(["q2_k", "q3_k", "iq4_xs", "iq4_nl", "q4_k", "q4_1", "q5_k", "q5_0", "q5_1", "q6_k", "q8_0"] as const),
  "f16",
];
/** Coarse enough to show, and fine enough that harm is still in proportion to error. */
const PROBE: WeightFormat = "q4_0";
const PROBED = { count: 4, tokens: 128 };
/** Each kind of matrix is probed in this many ranges of layers. */
const BANDS = 3;
/** A matrix's error in each format is taken on about this many values, from this many places. */
const SAMPLE = { values: 2 ** 14, places: 8 };

export function candidatesFor(matrix: Tensor): WeightFormat[] {
  const fitting = CANDIDATES.filter((format) => fits(matrix, format));
  if (!isNativeMxfp4(matrix)) return fitting;
  return [...fitting.filter((format) => tensorBytes({ ...matrix, format }) < tensorBytes(matrix)), "mxfp4"];
}

async function sampleOf(matrix: Tensor): Promise<Tensor> {
  const places = Math.min(SAMPLE.places, matrix.rows);
  const stride = Math.floor(matrix.rows / places);
  const rowsEach = Math.min(stride, Math.ceil(SAMPLE.values / places / matrix.columns));
  const rowBytes = tensorBytes({ ...matrix, rows: 1 });
  const bytes = new Uint8Array(places * rowsEach * rowBytes);
  for (let place = 0; place < places; place++) {
    bytes.set(await matrix.read(place * stride, rowsEach), place * rowsEach * rowBytes);
  }
  const read = async (first: number, count: number): Promise<Uint8Array> =>
    bytes.slice(first * rowBytes, (first + count) * rowBytes);
  return { ...matrix, rows: places * rowsEach, read };
}

/** The squared error over the squared values, both weighted by importance. */
function relativeError(values: Float32Array, rounded: Float32Array, importance?: Float32Array): number {
  let [error, size] = [0, 0];
  for (let index = 0; index < values.length; index++) {
    const weight = importance ? importance[index % importance.length] : 1;
    error += weight * (rounded[index] - values[index]) ** 2;
    size += weight * values[index] ** 2;
  }
  return size === 0 ? 0 : error / size;
}

/** Measures how much each matrix, in each format, moves the model's predictions. */
export class Sensitivity {
  private readonly passages: Passages;

  constructor(
    private readonly trials: Trials,
    private readonly encoders: Encoders,
    private readonly importance: Importance,
    passages: Passages,
  ) {
    this.passages = spread(passages, PROBED.count).map((passage) => passage.slice(0, PROBED.tokens));
  }

  /**
   * A run for each matrix would take too long. So a run rounds a group of them, and the divergence that it causes
   * prices their error; each one's error in every other format is then taken on a sample of its rows.
   */
  async offers(matrices: readonly Tensor[]): Promise<Map<string, Offer[]>> {
    const groups = this.#groups(matrices);
    const report = (loaded: number): void =>
      this.trials.options.onProgress?.({ phase: "measure", loaded, total: groups.length });
    report(0);
    const expected: Prediction[] = [];
    await this.#predict([], (prediction) => expected.push(prediction));

    const offers = new Map<string, Offer[]>();
    for (const [done, group] of groups.entries()) {
      const errors = await Promise.all(group.map((matrix) => this.#errors(matrix)));
      const probed = errors.reduce((sum, byFormat) => sum + (byFormat.get(PROBE) as number), 0);
      const price = probed === 0 ? 0 : (await this.#divergence(group, expected)) / probed;
      for (const [index, matrix] of group.entries()) {
        const offerOf = (format: WeightFormat): Offer => {
          const harm = price * (errors[index].get(format) as number);
          return { format, bytes: paddedBytes({ ...matrix, format }), harm };
        };
        offers.set(matrix.name, candidatesFor(matrix).map(offerOf));
      }
      report(done + 1);
    }
    return offers;
  }

  /** A sample of rows mixes experts, so those are measured with none. */
  #importanceOf({ name, columns }: Tensor): Float32Array | undefined {
    const importance = this.importance.get(name);
    return importance?.length === columns ? importance : undefined;
  }

  #groups(matrices: readonly Tensor[]): Tensor[][] {
    const groups = new Map<string, Tensor[]>();
    for (const matrix of matrices) {
      const key = `${moduleOf(matrix)} ${Math.floor((BANDS * layerOf(matrix)) / this.trials.checkpoint.config.layers.length)}`;
      groups.set(key, [...(groups.get(key) ?? []), matrix]);
    }
    return [...groups.values()];
  }

  async #errors(matrix: Tensor): Promise<Map<WeightFormat, number>> {
    const sample = await sampleOf(matrix);
    const values = await readValues(sample, 0, sample.rows);
    const importance = this.#importanceOf(matrix);
    const errorOf = async (format: WeightFormat): Promise<[WeightFormat, number]> => {
      const bytes = await this.encoders.encoded(sample, format, importance).read(0, sample.rows);
      return [format, relativeError(values, decodeValues(format, bytes), importance)];
    };
    return new Map(await Promise.all([PROBE, ...candidatesFor(matrix)].map(errorOf)));
  }

  async #divergence(group: readonly Tensor[], expected: readonly Prediction[]): Promise<number> {
    const { tensors, checkpoint } = this.trials;
    const rounded = group.flatMap((matrix) =>
      unpacked(matrix, checkpoint.stored).map(({ name }) =>
        this.encoders.encoded(tensors.get(name) as Tensor, PROBE, this.#importanceOf(matrix)),
      ),
    );
    const mean = new Mean();
    let position = 0;
    await this.#predict(rounded, (prediction) => mean.add(expected[position++].divergence(prediction)));
    return mean.estimate.value;
  }

  #predict(changed: readonly Tensor[], use: (prediction: Prediction) => void): Promise<void> {
    return this.trials.run({ changed }, async (engine) => {
      for (const passage of this.passages) {
        for await (const { rows, values } of engine.evaluate(passage, { signal: this.trials.options.signal })) {
          const width = values.logits.length / rows;
          for (let row = 0; row < rows; row++)
            use(new Prediction(values.logits.subarray(row * width, (row + 1) * width)));
        }
      }
    });
  }
}
