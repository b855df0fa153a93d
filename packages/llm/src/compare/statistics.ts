/** A measured value with its standard error. */
export interface Estimate {
  readonly value: number;
  readonly error: number;
}

/** A running mean, by Welford's method. */
export class Mean {
  #count = 0;
  #mean = 0;
  #squares = 0;

  add(sample: number): void {
    const distance = sample - this.#mean;
    this.#mean += distance / ++this.#count;
    this.#squares += distance * (sample - this.#mean);
  }

  get estimate(): Estimate {
    const variance = this.#squares / Math.max(1, this.#count - 1);
    return { value: this.#mean, error: Math.sqrt(variance / this.#count) };
  }
}

/** What a model expects after one token. */
export class Prediction {
  /** The lowest id among the likeliest. */
  readonly top: number;
  readonly #logits: Float32Array;
  readonly #logTotal: number;

  constructor(logits: Float32Array) {
    let top = 0;
    for (let token = 1; token < logits.length; token++) if (logits[token] > logits[top]) top = token;
    const greatest = logits[top];
    let total = 0;
    for (let token = 0; token < logits.length; token++) total += Math.exp(logits[token] - greatest);
    this.top = top;
    this.#logits = logits;
    this.#logTotal = greatest + Math.log(total);
  }

  /** Minus the logarithm of the token's probability. */
  surprise(token: number): number {
    return this.#logTotal - this.#logits[token];
  }

  /** KL(this ‖ other), in nats. */
  divergence(other: Prediction): number {
    const [ours, theirs, logTotal] = [this.#logits, other.#logits, this.#logTotal];
    const shift = other.#logTotal - logTotal;
    let sum = 0;
    for (let token = 0; token < ours.length; token++) {
      sum += Math.exp(ours[token] - logTotal) * (ours[token] - theirs[token] + shift);
    }
    return sum;
  }
}
