import type { IncomingMessage } from "node:http";
import { inspect } from "node:util";
import type { HttpBindings } from "@hono/node-server";
import { type Context, Hono } from "hono";
import { cors } from "hono/cors";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { checkHost, checkKey, checkOrigin } from "./access.js";
import { ApiError, type Failure, failureOf, quote } from "./api-error.js";
import { chatCompletions } from "./chat-completions.js";
import { completions } from "./completions.js";
import { embeddings } from "./embeddings.js";
import { type Exchange, unixTime } from "./exchange.js";
import { Metrics } from "./metrics.js";
import { describeModel, modelNamed, type ServedModel } from "./models.js";
import { CLIENT_LEFT, type Traffic } from "./traffic.js";

export interface AppOptions {
  readonly models: readonly ServedModel[];
  /** The names that a request's Host may be, beside loopback's. Absent where any will do. */
  readonly hosts?: readonly string[];
  /** The origins whose pages may call, or `*`. */
  readonly origins: readonly string[];
  readonly apiKey?: string;
  readonly maxBodyBytes: number;
  log(line: string): void;
}

type App = Hono<{ Bindings: HttpBindings }>;

const ENDPOINTS: Record<string, { answer(exchange: Exchange): Promise<Response>; promptParam: string }> = {
  "/v1/chat/completions": { answer: chatCompletions, promptParam: "messages" },
  "/v1/completions": { answer: completions, promptParam: "prompt" },
  "/v1/embeddings": { answer: embeddings, promptParam: "input" },
};

const PATHS = [...Object.keys(ENDPOINTS), "/v1/models", "/health", "/metrics"];

function refuseRoute(c: Context): never {
  const { path, method } = c.req;
  if (!PATHS.includes(path)) {
    const problem = `There is nothing at ${quote(path)}; expected one of ${PATHS.join(", ")}.`;
    throw new ApiError("unknown_url", problem, "check the path; a client's base URL ends in /v1.");
  }
  const allowed = path in ENDPOINTS ? "POST" : "GET";
  c.header("Allow", allowed);
  throw new ApiError("method_not_allowed", `${path} does not take ${method}.`, `use ${allowed}.`);
}

/** Refuses a body that is too large by its stated length, or else as soon as it has grown so. */
async function readBody(request: IncomingMessage, limit: number): Promise<Buffer> {
  function expectWithinLimit(size: number): void {
    if (size <= limit) return;
    const problem = `The body is larger than the limit of ${limit} bytes.`;
    throw new ApiError("request_too_large", problem, "send less at a time, or raise --max-body.");
  }
  expectWithinLimit(Number(request.headers["content-length"] ?? 0));
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    // The connection has to outlive the loop, to carry the refusal.
    for await (const chunk of request.iterator({ destroyOnReturn: false })) {
      size += chunk.length;
      if (size > limit) break;
      chunks.push(chunk);
    }
  } catch {
    throw CLIENT_LEFT;
  }
  expectWithinLimit(size);
  return Buffer.concat(chunks);
}

/** The routes, behind the checks of who may call them. */
export function createApp(options: AppOptions, traffic: Traffic): App {
  const { models, hosts, origins, apiKey, maxBodyBytes, log } = options;
  const app: App = new Hono({ strict: false });
  const metrics = new Metrics(models, traffic);
  const started = unixTime();

  function report(error: unknown): Failure {
    const failure = failureOf(error);
    if (failure.status === 500) log(inspect(error));
    return failure;
  }

  app.onError((thrown, c) => {
    const { status, error } = report(thrown);
    if (error.code === "context_length_exceeded") error.param = ENDPOINTS[c.req.path].promptParam;
    if (status === 429 || status === 503) c.header("Retry-After", "1");
    return c.json({ error }, status as ContentfulStatusCode);
  });
  app.use((c, next) => {
    // Other paths share one label, so that no client can make the metrics grow.
    metrics.watch(PATHS.includes(c.req.path) ? c.req.path : "other", c.env.outgoing);
    return next();
  });
  if (hosts) app.use(checkHost(hosts));
  app.use(checkOrigin(origins));
  if (origins.length > 0) {
    const origin = origins.includes("*") ? "*" : [...origins];
    app.use(cors({ origin, allowMethods: ["GET", "POST"], exposeHeaders: ["Retry-After"], maxAge: 600 }));
  }

  app.get("/health", (c) => (traffic.isDraining ? c.json({ status: "draining" }, 503) : c.json({ status: "ok" })));
  if (apiKey !== undefined) app.use(checkKey(apiKey));
  app.get("/metrics", async (c) => c.body(await metrics.text(), 200, { "Content-Type": metrics.contentType }));
  app.get("/v1/models", (c) => c.json({ object: "list", data: models.map((each) => describeModel(each, started)) }));
  app.get("/v1/models/:name{.+}", (c) => c.json(describeModel(modelNamed(models, c.req.param("name")), started)));
  for (const [path, { answer }] of Object.entries(ENDPOINTS)) {
    app.post(path, async (c) => {
      const visit = traffic.begin(c.env.outgoing);
      return answer({ c, bytes: await readBody(c.env.incoming, maxBodyBytes), visit, models, metrics, report });
    });
  }
  app.all("*", refuseRoute);
  return app;
}
