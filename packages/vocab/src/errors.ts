/** The base of every error that a user can cause, in all Plumbline packages. */
export class PlumblineError<Code extends string = string> extends Error {
  readonly code: Code;
  /** What to do about it; the message ends with this too. */
  readonly fix: string;

  /** `problem` says what was found and what was expected. Both texts are whole sentences. */
  constructor(code: Code, problem: string, fix: string, options?: ErrorOptions) {
    super(`${problem} Fix: ${fix}`, options);
    this.name = new.target.name;
    this.code = code;
    this.fix = fix;
  }
}

export class VocabError extends PlumblineError<"bad-spelling" | "bad-pipeline" | "bad-policy"> {}

export function misspelt(what: string, text: string, allowed: readonly string[]): VocabError {
  return new VocabError(
    "bad-spelling",
    `${JSON.stringify(text)} is not ${what}; allowed: ${allowed.join(", ")}.`,
    "use one of those spellings; case matters.",
  );
}
