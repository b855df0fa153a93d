import type { IncomingMessage } from "node:http";
import { setImmediate as pause } from "node:timers/promises";
import { ApiError } from "./api-error.js";
import { JsonScan } from "./json-scan.js";
import { isObject } from "./parameters.js";
import { CLIENT_LEFT, type Visit } from "./traffic.js";

/** Only a few bodies larger than this are read at a time. */
const LARGE_BYTES = 2 ** 20;

export const WITHOUT_IMAGES = "Without its images, the body";

export function expectWithin(limit: number, size: number, what = "The body"): void {
  if (size <= limit) return;
  const problem = `${what} is larger than the limit of ${limit} bytes.`;
  throw new ApiError("request_too_large", problem, "send less at a time, or raise --max-body.");
}

/**
 * Reads a JSON object, and refuses it as soon as it is past a limit. `checkStart` then gets its first items, since
 * naming a wrong one says more than the limit does.
 */
export async function readBody(
  request: IncomingMessage,
  visit: Visit,
  limit: number,
  textLimit: number,
  checkStart: (start: object) => void,
): Promise<{ body: object; size: number }> {
  expectWithin(limit, Number(request.headers["content-length"] ?? 0));
  const scan = new JsonScan();
  let size = 0;
  try {
    // The connection has to outlive the loop, to carry the refusal.
    for await (const chunk of request.iterator({ destroyOnReturn: false })) {
      if (size <= LARGE_BYTES && size + chunk.length > LARGE_BYTES) await visit.awaitRoomForBody();
      size += chunk.length;
      expectWithin(limit, size);
      scan.push(chunk);
      expectWithin(textLimit, scan.slowBytes, WITHOUT_IMAGES);
      if (size > LARGE_BYTES / 4) await pause();
    }
  } catch (error) {
    if (!(error instanceof ApiError)) throw CLIENT_LEFT;
    const start = size <= limit && scan.parseStart();
    if (isObject(start)) checkStart(start);
    throw error;
  }

  let problem = "it holds another kind of value";
  try {
    const parse = scan.decode();
    await pause();
    const body = parse();
    await pause();
    if (isObject(body)) return { body, size };
  } catch (error) {
    problem = (error as Error).message;
  }
  throw new ApiError("invalid_json", `The body is not a JSON object: ${problem}.`, "send one, in UTF-8.");
}
