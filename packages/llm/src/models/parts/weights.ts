import type { Norm, Projection, Weight } from "@plumbline/ir";
import { LlmError } from "../../base/errors.js";
import { unsupported } from "../../formats/settings.js";
import type { Container } from "../../formats/source.js";

/** A checkpoint's weights by module, within one layer or at the top. */
export class Weights {
  constructor(
    private readonly all: ReadonlyMap<string, Weight>,
    private readonly epsilon: number,
    private readonly container: Container,
    private readonly prefix = "",
  ) {}

  within(scope: string): Weights {
    return new Weights(this.all, this.epsilon, this.container, `${this.prefix}${scope}.`);
  }

  has(module: string): boolean {
    return this.all.has(`${this.prefix}${module}.weight`);
  }

  /** `shape` has what the config says about it; the graph checks the rest. */
  get(name: string, shape: { readonly rows?: number; readonly columns?: number } = {}): Weight {
    const weight = this.all.get(this.prefix + name);
    const fix = "check that the files are complete, and that the config belongs to these weights.";
    if (!weight) {
      const lack = `The model lacks the tensor ${this.prefix}${name}`;
      // A GGUF's header is whole by now, so the file is as its writer meant it.
      if (this.container !== "gguf") throw new LlmError("corrupt-model", `${lack}.`, fix);
      throw unsupported(
        `${lack}, so its layout is not supported.`,
        "use a GGUF of the whole model from llama.cpp's converter.",
      );
    }
    const { rows = weight.rows, columns = weight.columns } = shape;
    if (rows === weight.rows && columns === weight.columns) return weight;
    const problem = `${weight.name} is ${weight.rows}×${weight.columns}; the config needs ${rows}×${columns}.`;
    throw new LlmError("corrupt-model", problem, fix);
  }

  find(name: string): Weight | undefined {
    return this.all.get(this.prefix + name);
  }

  bias(module: string): Weight | undefined {
    return this.find(`${module}.bias`);
  }

  projection(module: string, rows?: number): Projection {
    return { weight: this.get(`${module}.weight`, { rows }), bias: this.bias(module) };
  }

  norm(module: string, columns?: number): Norm {
    return { weight: this.get(`${module}.weight`, { columns }), epsilon: this.epsilon };
  }

  biasedNorm(module: string): Norm & { readonly bias: Weight } {
    return { ...this.norm(module), bias: this.get(`${module}.bias`) };
  }
}
