import { PlumblineError } from "@plumbline/vocab";

export type ConformErrorCode =
  | "no-such-case"
  | "no-gpu"
  | "bad-case-file"
  | "bad-argument"
  | "bad-backend"
  | "unsupported"
  | "output-size"
  | "output-too-large"
  | "hazard"
  | "undecided"
  | "mismatch"
  | "overrun"
  | "timeout";

export class ConformError extends PlumblineError<ConformErrorCode> {}
