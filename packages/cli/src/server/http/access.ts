import { createHash, timingSafeEqual } from "node:crypto";
import { isIPv4 } from "node:net";
import type { MiddlewareHandler } from "hono";
import { ApiError, quote } from "./api-error.js";

/** Takes a name or an address, with or without the brackets that a URL puts around IPv6. */
export function isLoopback(host: string): boolean {
  const address = host.replace(/^::ffff:/, "");
  return isIPv4(address) ? address.startsWith("127.") : ["localhost", "::1", "[::1]"].includes(host);
}

/** A web page can point a name of its own at 127.0.0.1. Its requests then arrive with that name as their Host. */
export function checkHost(allowed: readonly string[]): MiddlewareHandler {
  return (c, next) => {
    const host = (c.req.header("host") ?? "").toLowerCase().replace(/:\d*$/, "");
    if (isLoopback(host) || allowed.includes(host)) return next();
    const problem = `The Host is ${quote(host)}; expected localhost or a loopback address.`;
    throw new ApiError("host_not_allowed", problem, "if that name is yours, start the server with --allow-host.");
  };
}

/** A browser sends a plain POST to any origin without asking first, so leaving out the CORS headers is not enough. */
export function checkOrigin(allowed: readonly string[]): MiddlewareHandler {
  return (c, next) => {
    const origin = c.req.header("origin");
    const isOwn = origin?.replace(/^https?:\/\//, "") === c.req.header("host");
    if (origin === undefined || isOwn || allowed.includes(origin) || allowed.includes("*")) return next();
    const problem = `Pages from ${quote(origin)} may not use this server.`;
    throw new ApiError("origin_not_allowed", problem, "if that origin is yours, start the server with --cors.");
  };
}

/** Of one length, so that comparing two takes the same time whatever they are. */
function digest(key: string): Buffer {
  return createHash("sha256").update(key).digest();
}

export function checkKey(key: string): MiddlewareHandler {
  const expected = digest(key);
  return (c, next) => {
    // Anthropic's clients use a header of their own, and some send both.
    const keys = [c.req.header("authorization")?.match(/^Bearer +(.+)$/i)?.[1], c.req.header("x-api-key")];
    const given = keys.filter((each) => each !== undefined);
    if (given.some((each) => timingSafeEqual(digest(each), expected))) return next();
    c.header("WWW-Authenticate", "Bearer");
    const problem = given.length === 0 ? "The request has no API key." : "The API key is not this server's.";
    throw new ApiError("invalid_api_key", problem, "send the header `Authorization: Bearer KEY`, or `x-api-key: KEY`.");
  };
}
