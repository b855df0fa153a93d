import { PlumblineError } from "@plumbline/vocab";

type ApiErrorCode =
  | "invalid_json"
  | "invalid_value"
  | "missing_required_parameter"
  | "unsupported_parameter"
  | "invalid_api_key"
  | "host_not_allowed"
  | "origin_not_allowed"
  | "model_not_found"
  | "unknown_url"
  | "method_not_allowed"
  | "request_too_large"
  | "rate_limit_exceeded"
  | "client_closed_request"
  | "server_draining";

const STATUSES: Record<ApiErrorCode, number> = {
  invalid_json: 400,
  invalid_value: 400,
  missing_required_parameter: 400,
  unsupported_parameter: 400,
  invalid_api_key: 401,
  host_not_allowed: 403,
  origin_not_allowed: 403,
  model_not_found: 404,
  unknown_url: 404,
  method_not_allowed: 405,
  request_too_large: 413,
  rate_limit_exceeded: 429,
  /** Nobody reads this one. It is nginx's number for a client that left, and shows in the metrics. */
  client_closed_request: 499,
  server_draining: 503,
};

/** A refusal of the server's own, under OpenAI's code for it where there is one. */
export class ApiError extends PlumblineError<ApiErrorCode> {
  constructor(
    code: ApiErrorCode,
    problem: string,
    fix: string,
    readonly param?: string,
  ) {
    super(code, problem, fix);
  }
}

/** The library's errors that no change to the request would avoid. */
const SERVER_FAULTS = new Set([
  "gpu-failed",
  "cpu-failed",
  "non-finite",
  "out-of-memory",
  "disposed",
  "corrupt-model",
  "storage-failed",
  "download-failed",
  "offline",
]);

/** What OpenAI's clients read from a failed response, or from a failed stream's last event. */
export interface Failure {
  readonly status: number;
  readonly error: { message: string; type: string; param: string | null; code: string | null };
}

function failure(status: number, message: string, code: string | null, param: string | null = null): Failure {
  const ownFault = status === 429 ? "rate_limit_error" : "invalid_request_error";
  return { status, error: { message, type: status >= 500 ? "server_error" : ownFault, param, code } };
}

export function failureOf(error: unknown): Failure {
  if (error instanceof ApiError) return failure(STATUSES[error.code], error.message, error.code, error.param);
  if (!(error instanceof PlumblineError)) return failure(500, "The server failed; its log says why.", null);
  const code = error.code === "context-exceeded" ? "context_length_exceeded" : error.code.replaceAll("-", "_");
  return failure(SERVER_FAULTS.has(error.code) ? 500 : 400, error.message, code);
}

/** A client's text in a message: quoted, and short. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 100 ? `${text.slice(0, 100)}…` : text);
}
