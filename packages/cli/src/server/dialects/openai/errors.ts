import type { Failure } from "../../http/api-error.js";

/** What OpenAI's clients read from a failed response, or from a failed stream's last event. */
export function errorBody({ status, message, param, code }: Failure): object {
  const ownFault = status === 429 ? "rate_limit_error" : "invalid_request_error";
  return { error: { message, type: status >= 500 ? "server_error" : ownFault, param, code } };
}
