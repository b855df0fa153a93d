import { PlumblineError } from "@plumbline/vocab";

export type CodecErrorCode =
  | "unknown-codec"
  | "decode-only"
  | "not-loaded"
  | "bad-definition"
  | "bad-option"
  | "wrong-position"
  | "bad-length"
  | "not-finite"
  | "out-of-range"
  | "corrupt"
  | "untrained"
  | "bad-state"
  | "unbound-slot"
  | "wrong-role";

/** What every codec throws. Its message starts with the codec's name. */
export class CodecError extends PlumblineError<CodecErrorCode> {
  /** The name of the codec that refused. */
  readonly codec: string;
  /** The position of the value at fault, where there is one. */
  readonly index?: number;

  constructor(
    codec: string,
    code: CodecErrorCode,
    problem: string,
    fix: string,
    options: ErrorOptions & { index?: number } = {},
  ) {
    super(code, `${codec}: ${problem}`, fix, options);
    this.codec = codec;
    this.index = options.index;
  }
}

/** How many whole pieces of `size` there are in `length`. A remainder is an error. */
export function wholeCount(codec: string, length: number, size: number, unit: "values" | "bytes"): number {
  if (length % size === 0) return length / size;
  throw new CodecError(
    codec,
    "bad-length",
    `found ${length} ${unit}; expected a multiple of ${size}.`,
    unit === "bytes"
      ? "check that the data is complete and is in this format."
      : "pad the values, or choose a format whose blocks divide them.",
  );
}

export function notFinite(codec: string, value: number, index: number): CodecError {
  const problem = `found ${value} at position ${index}; expected a finite number.`;
  return new CodecError(codec, "not-finite", problem, "replace that value, or check its source.", { index });
}

export function outOfRange(codec: string, value: number, index: number, limit: number): CodecError {
  const problem = `found ${value} at position ${index}; expected a magnitude of at most ${limit}.`;
  return new CodecError(codec, "out-of-range", problem, "scale the values down, or keep them in bf16 or f32.", {
    index,
  });
}

/** Refuses the first value that is not a finite number of at most this magnitude. */
export function checkMagnitudes(codec: string, values: Float32Array, limit = Number.MAX_VALUE): void {
  for (let index = 0; index < values.length; index++) {
    const value = values[index];
    if (Math.abs(value) <= limit) continue;
    throw Number.isFinite(value) ? outOfRange(codec, value, index, limit) : notFinite(codec, value, index);
  }
}

export function corrupt(codec: string, problem: string, options?: ErrorOptions & { index?: number }): CodecError {
  return new CodecError(
    codec,
    "corrupt",
    problem,
    "check that the data is complete and came from this codec.",
    options,
  );
}

/** Refuses the first code that stands for nothing. */
export function checkCodes(codec: string, codes: Uint8Array | Uint16Array, count: number): void {
  if (count > 255) return;
  const index = codes.findIndex((code) => code >= count);
  if (index < 0) return;
  throw corrupt(codec, `found the code ${codes[index]} at position ${index}; expected one below ${count}.`, { index });
}
