import { PlumblineError } from "@plumbline/vocab";

type ApiErrorCode =
  | "invalid_json"
  | "invalid_value"
  | "missing_required_parameter"
  | "unsupported_parameter"
  | "model_too_large"
  | "invalid_api_key"
  | "host_not_allowed"
  | "origin_not_allowed"
  | "model_not_found"
  | "response_not_found"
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
  model_too_large: 400,
  invalid_api_key: 401,
  host_not_allowed: 403,
  origin_not_allowed: 403,
  model_not_found: 404,
  response_not_found: 404,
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
  "no-image-decoder",
  "worker-failed",
]);

/** A refusal or a fault, which each dialect words in its own way. */
export interface Failure {
  readonly status: number;
  readonly message: string;
  readonly code: string | null;
  readonly param: string | null;
}

/** `promptParam` is the parameter to blame for a prompt that is too long. */
export function failureOf(error: unknown, promptParam: string | null = null): Failure {
  if (error instanceof ApiError) {
    return { status: STATUSES[error.code], message: error.message, code: error.code, param: error.param ?? null };
  }
  if (!(error instanceof PlumblineError)) {
    return { status: 500, message: "The server failed; its log says why.", code: null, param: null };
  }
  const { code, message, fix } = error;
  if (code !== "context-exceeded") {
    return { status: SERVER_FAULTS.has(code) ? 500 : 400, message, code: code.replaceAll("-", "_"), param: null };
  }
  // The library's fix for a prompt names options of its own, which a client does not have.
  const own = fix.includes("truncate") ? fix : "send less, or start the server with a longer --context.";
  return { status: 400, message: message.replace(fix, own), code: "context_length_exceeded", param: promptParam };
}

/** A client's text in a message: quoted, and short. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 100 ? `${text.slice(0, 100)}…` : text);
}
