import { setImmediate as pause } from "node:timers/promises";
import { inspect } from "node:util";
import type { HttpBindings } from "@hono/node-server";
import { type Context, Hono } from "hono";
import { cors } from "hono/cors";
import { matchedRoutes } from "hono/route";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import type { Endpoint, Exchange, Reply } from "./core/exchange.js";
import { Metrics } from "./core/metrics.js";
import type { Models } from "./core/models.js";
import { ANTHROPIC } from "./dialects/anthropic/index.js";
import { OLLAMA } from "./dialects/ollama/index.js";
import { OPENAI } from "./dialects/openai/index.js";
import { RERANK_ENDPOINTS } from "./dialects/rerank.js";
import { responseEndpoints } from "./dialects/responses/index.js";
import { TOKEN_ENDPOINTS } from "./dialects/tokens.js";
import { checkHost, checkKey, checkOrigin } from "./http/access.js";
import { ApiError, type Failure, failureOf, quote } from "./http/api-error.js";
import { expectWithin, readBody, WITHOUT_IMAGES } from "./http/body.js";
import { jsonResponse } from "./http/json-text.js";
import { checkItems, readParameters } from "./http/parameters.js";
import { lengthOfImages } from "./http/sent-image.js";
import type { Traffic } from "./http/traffic.js";

export interface AppOptions {
  /** The names that a request's Host may be, beside loopback's. Absent where any will do. */
  readonly hosts?: readonly string[];
  /** The origins whose pages may call, or `*`. */
  readonly origins: readonly string[];
  readonly apiKey?: string;
  readonly maxBodyBytes: number;
  /** For all of a body but its images, where that is less. Text costs far more to handle than base64 does. */
  readonly maxTextBytes?: number;
  log(line: string): void;
}

type Env = { Bindings: HttpBindings };

const DIALECTS = [OLLAMA, ANTHROPIC, OPENAI];
const METHODS = ["GET", "POST", "DELETE"] as const;

function refusePath({ req: { path } }: Context): never {
  const fix = path.startsWith("/api/")
    ? "check the path. No request fetches or removes a model; `plumb pull` and `plumb rm` do."
    : "check the path. A base URL ends in /v1 for OpenAI's clients, and has no path for Anthropic's and Ollama's.";
  throw new ApiError("unknown_url", `There is nothing at ${quote(path)}.`, fix);
}

function refuseMethod(c: Context, endpoint: Endpoint): never {
  const allowed = METHODS.filter((method) => method in endpoint);
  c.header("Allow", allowed.join(", "));
  throw new ApiError(
    "method_not_allowed",
    `${quote(c.req.path)} does not take ${c.req.method}.`,
    `use ${allowed.join(" or ")}.`,
  );
}

/** The routes, behind the checks of who may call them. */
export function createApp(options: AppOptions, models: Models, traffic: Traffic): Hono<Env> {
  const { hosts, origins, apiKey, maxBodyBytes, maxTextBytes = maxBodyBytes, log } = options;
  const app = new Hono<Env>({ strict: false });
  const metrics = new Metrics(models, traffic);
  const endpoints: Record<string, Endpoint> = {
    // Ollama's clients ask this to see whether the server is up.
    "/": { GET: ({ c }) => c.text("Plumbline is running") },
    "/health": { GET: ({ c }) => (traffic.isDraining ? c.json({ status: "draining" }, 503) : { status: "ok" }) },
    "/metrics": { GET: async ({ c }) => c.body(await metrics.text(), 200, { "Content-Type": metrics.contentType }) },
    ...Object.assign(
      {},
      ...DIALECTS.map((dialect) => dialect.endpoints),
      responseEndpoints(),
      TOKEN_ENDPOINTS,
      RERANK_ENDPOINTS,
    ),
  };
  const routeOf = (c: Context): string | undefined => matchedRoutes(c).find(({ path }) => path in endpoints)?.path;

  function report(error: unknown, promptParam?: string): Failure {
    const failure = failureOf(error, promptParam);
    if (failure.status === 500) log(inspect(error));
    return failure;
  }

  async function post(c: Context<Env>, answer: NonNullable<Endpoint["POST"]>): Promise<Reply> {
    const visit = traffic.begin(c.env.outgoing);
    const read: Exchange["read"] = async (form) => {
      const { body, size } = await readBody(c.env.incoming, visit, maxBodyBytes, maxTextBytes, (start) =>
        checkItems(start, form),
      );
      const parameters = readParameters(body, form);
      if (size > maxTextBytes) expectWithin(maxTextBytes, size - lengthOfImages(parameters), WITHOUT_IMAGES);
      await pause();
      return parameters;
    };
    const reply = await answer({ c, visit, models, metrics, read, report });
    // Only a stream is still at work.
    if (!(reply instanceof Response)) visit.finish();
    return reply;
  }

  app.onError((error, c) => {
    const failure = report(error, endpoints[routeOf(c) ?? ""]?.promptParam);
    const { errorBody } = DIALECTS.find(({ claims }) => claims?.(c)) ?? OPENAI;
    if (failure.status === 429 || failure.status === 503) c.header("Retry-After", "1");
    return c.json(errorBody(failure), failure.status as ContentfulStatusCode);
  });
  app.use((c, next) => {
    // Other paths share one label, so that no client can make the metrics grow.
    metrics.watch(routeOf(c)?.replace("{.+}", "") ?? "other", c.env.outgoing);
    traffic.dropIfStalled(c.env.outgoing);
    return next();
  });
  if (hosts) app.use(checkHost(hosts));
  app.use(checkOrigin(origins));
  if (origins.length > 0) {
    const origin = origins.includes("*") ? "*" : [...origins];
    app.use(cors({ origin, allowMethods: [...METHODS], exposeHeaders: ["Retry-After"], maxAge: 600 }));
  }
  if (apiKey !== undefined) {
    const check = checkKey(apiKey);
    app.use((c, next) => (routeOf(c) === "/health" ? next() : check(c, next)));
  }

  for (const [path, endpoint] of Object.entries(endpoints)) {
    app.all(path, async (c) => {
      const method = c.req.method === "HEAD" ? "GET" : c.req.method;
      let reply: Reply;
      if (method === "POST" && endpoint.POST) reply = await post(c, endpoint.POST);
      else if ((method === "GET" || method === "DELETE") && endpoint[method])
        reply = await endpoint[method]({ c, models });
      else refuseMethod(c, endpoint);
      return reply instanceof Response ? reply : jsonResponse(c, reply);
    });
  }
  app.all("*", refusePath);
  return app;
}
