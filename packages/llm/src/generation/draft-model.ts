import type { Engine } from "@plumbline/executor";
import type { Sampling } from "@plumbline/executor/backends";
import type { Drafter } from "@plumbline/executor/internal";

/** A smaller model with the same tokens, which proposes what another will say. */
export class DraftModel {
  #hasFailed = false;

  /** Both models know the ids below `sharedTokens`. Past those, one of them may have rows that only pad its table. */
  constructor(
    private readonly engine: Engine,
    private readonly sharedTokens: number,
    /** Its weights' size as a share of the other's, which is about what its steps cost. */
    private readonly share: number,
    private readonly notify: (message: string) => void,
  ) {}

  get memoryBytes(): number {
    return this.engine.memoryBytes;
  }

  /**
   * For one request. A draft is only ever compared with the token that the request draws for itself, so it cannot change
   * the distribution. It is drawn with the same noise, which makes the two agree nearly as often as they can.
   */
  drafter(sampling: Sampling, signal: AbortSignal | undefined): Drafter | undefined {
    if (this.#hasFailed) return undefined;
    const isShared = (token: number): boolean => token < this.sharedTokens;
    const draft: Drafter = async (tokens, most) => {
      const drafts: number[] = [];
      if (this.#hasFailed || tokens.length > this.engine.contextLength || !tokens.every(isShared)) return drafts;
      try {
        for await (const token of this.engine.generate([...tokens], { sampling, maxTokens: most, signal })) {
          if (!isShared(token)) break;
          drafts.push(token);
        }
      } catch (error) {
        if (!signal?.aborted) this.#report(error);
      }
      return drafts;
    };
    return Object.assign(draft, { cost: this.share });
  }

  /** The answer does not depend on drafts, so their failure is not the request's. */
  #report(error: unknown): void {
    const { code, message } = error as { code?: string; message: string };
    if (code === "disposed" || this.#hasFailed) return;
    this.#hasFailed = true;
    this.notify(`The draft model failed, and answers go on without it. ${message}`);
  }
}
