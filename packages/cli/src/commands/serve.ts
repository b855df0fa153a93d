import { once } from "node:events";
import { type Command, InvalidArgumentError, Option } from "commander";
import { CliError } from "../errors.js";
import { collect, draftOption, number, withImageFlags, withModelFlags } from "../flags.js";
import type { ModelsOptions } from "../server/core/models.js";
import { type ServedFlags, withServedModels } from "../server/loading.js";
import { withTemplateFlags } from "../template-flags.js";
import { note, report, warn } from "../terminal.js";

interface ServeFlags extends ServedFlags {
  readonly host: string;
  readonly port: number;
  readonly apiKey?: string;
  readonly cors?: true | readonly string[];
  readonly allowHost?: readonly string[];
  readonly maxBody?: number;
  readonly maxQueue: number;
  readonly stallTimeout: number;
  readonly drainTimeout: number;
  readonly json?: boolean;
}

const STOP_SIGNALS = ["SIGTERM", "SIGINT"] as const;
/** A chat sends all of its photos again at each turn. */
const MAX_BODY_BYTES = 64 * 2 ** 20;
const MAX_TEXT_BYTES = 8 * 2 ** 20;
const A_DAY = 86_400;

export function addServe(plumb: Command): void {
  const serve = plumb
    .command("serve")
    .description("Serve models over an OpenAI-compatible API, and Anthropic's and Ollama's.");
  withModelFlags(serve);
  const model = serve.options.find((option) => option.long === "--model") as Option;
  model.argParser(collect).description +=
    "; NAME=SOURCE names it; may be repeated; with none, every cached model is served too";
  const lora = serve.options.find((option) => option.long === "--lora") as Option;
  lora.argParser(collect).description += "; NAME=SOURCE serves it as the model NAME, and may be repeated";
  withImageFlags(serve).addOption(draftOption());
  serve.option("--embed <source>", "like -m, for a language model that is to embed text", collect);
  withTemplateFlags(serve)
    .addOption(
      new Option("--overflow <what>", "for a chat that outgrows the context").choices(["error", "drop-oldest"]),
    )
    .option(
      "--cache-tokens <n>",
      "the tokens in a model's KV cache, which its requests share (default: the context)",
      number,
    )
    .option(
      "--max-memory <size>",
      "with no -m: what all loaded models may take, as in 8GB (default: half the RAM)",
      size,
    )
    .option("--keep-alive <seconds>", "with no -m: how long an idle model stays loaded", wholeNumber(0, A_DAY), 300)
    .option("--host <address>", "where to listen", nonEmpty, "127.0.0.1")
    .option("--port <n>", "0 takes any free port", wholeNumber(0, 65_535), 8080)
    .addOption(
      new Option("--api-key <key>", "what requests must send as a bearer token or x-api-key")
        .env("PLUMBLINE_API_KEY")
        .argParser(nonEmpty),
    )
    .option("--cors [origins...]", "let pages from these origins call it; with none named, any page")
    .option("--allow-host <name>", "a Host to accept beside localhost, as behind a proxy; may be repeated", collect)
    .option(
      "--max-body <bytes>",
      "the largest request (default: 64 MiB, of which 8 MiB may be other than images)",
      wholeNumber(1, 2 ** 28),
    )
    .option("--max-queue <n>", "the most answers that one model has running or waiting", wholeNumber(1, 2 ** 20), 256)
    .option("--stall-timeout <seconds>", "how long a client may stop sending or reading", wholeNumber(1, A_DAY), 60)
    .option("--drain-timeout <seconds>", "how long requests may go on after SIGTERM", wholeNumber(0, A_DAY), 30)
    .option("--json", "print the base URL and the models' names as JSON, once it listens")
    .action(action);
}

function wholeNumber(least: number, most: number): (text: string) => number {
  return (text) => {
    const value = number(text);
    if (Number.isInteger(value) && least <= value && value <= most) return value;
    throw new InvalidArgumentError(`Expected a whole number from ${least} to ${most}.`);
  };
}

function size(text: string): number {
  const [, count, prefix, binary] = /^(\d+(?:\.\d+)?) ?(?:([KMGT])(i)?)?B?$/i.exec(text) ?? [];
  if (!(Number(count) > 0)) throw new InvalidArgumentError("Expected a size, such as 500MB or 8GiB.");
  return Math.round(Number(count) * (binary ? 1024 : 1000) ** " KMGT".indexOf(prefix?.toUpperCase() ?? " "));
}

/** An unset shell variable must not open the server to all. */
function nonEmpty(text: string): string {
  if (text.trim() === "") throw new InvalidArgumentError("Expected some text.");
  return text.trim();
}

/** A browser sends an origin with no path, and in lower case. */
function originOf(text: string): string {
  if (text === "*") return text;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.host) return `${url.protocol}//${url.host}`;
  throw new CliError("bad-usage", `--cors has "${text}"; expected an origin.`, "give one like http://localhost:5173.");
}

async function action(flags: ServeFlags): Promise<void> {
  const origins = flags.cors === true ? ["*"] : (flags.cors ?? []).map(originOf);
  await withServedModels(flags, (served) => serve(served, origins, flags));
}

async function serve(served: ModelsOptions, origins: readonly string[], flags: ServeFlags): Promise<void> {
  const { host, port, apiKey, maxBody, maxQueue, drainTimeout } = flags;
  const hosts = flags.allowHost?.map((name) => name.toLowerCase().replace(/:\d+$/, ""));
  const { startServer } = await import("../server/server.js");
  const limits = {
    maxBodyBytes: maxBody ?? MAX_BODY_BYTES,
    maxTextBytes: maxBody ?? MAX_TEXT_BYTES,
    maxQueue,
    stallMs: flags.stallTimeout * 1000,
  };
  const server = await startServer({ ...served, ...limits, host, port, hosts, origins, apiKey, log: warn });

  // The first signal starts the drain, and a second ends it.
  const [stop, hurry] = [new AbortController(), new AbortController()];
  const onSignal = (): void => (stop.signal.aborted ? hurry : stop).abort();
  for (const name of STOP_SIGNALS) process.on(name, onSignal);
  const names = served.models.map(({ name }) => name);
  note(`Serving ${names.join(", ")} at ${server.url}`);
  if (served.shelf) note("Any other cached model is loaded when a request names it; `plumb list` shows them.");
  if (flags.json) report(true, { url: server.url, models: names }, []);

  await once(stop.signal, "abort");
  note(`Stopping: requests under way have ${drainTimeout} s to finish.`);
  const timer = setTimeout(() => hurry.abort(), drainTimeout * 1000);
  await server.stop(hurry.signal);
  clearTimeout(timer);
  for (const name of STOP_SIGNALS) process.off(name, onSignal);
}
