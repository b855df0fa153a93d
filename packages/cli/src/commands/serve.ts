import { once } from "node:events";
import { existsSync } from "node:fs";
import { basename, resolve } from "node:path";
import type { ChatOptions, LoadOptions } from "@plumbline/llm";
import { type Command, InvalidArgumentError, Option } from "commander";
import { CliError } from "../errors.js";
import { collect, type ModelFlags, number, withModelFlags } from "../flags.js";
import { withModel } from "../model.js";
import type { ServedModel } from "../server/models.js";
import { type TemplateFlags, templateOptionsOf, withTemplateFlags } from "../template-flags.js";
import { note, report } from "../terminal.js";

interface ServeFlags extends Omit<ModelFlags, "model">, TemplateFlags, Pick<ChatOptions, "overflow"> {
  readonly model?: readonly string[];
  readonly embed?: readonly string[];
  readonly host: string;
  readonly port: number;
  readonly apiKey?: string;
  readonly cors?: true | readonly string[];
  readonly allowHost?: readonly string[];
  readonly maxBody: number;
  readonly maxQueue: number;
  readonly drainTimeout: number;
  readonly json?: boolean;
}

interface Wanted extends Pick<LoadOptions, "embedding"> {
  readonly name: string;
  /** Absent for the library's default model. */
  readonly source?: string;
}

const DEFAULT_MODEL: Wanted = { name: "HuggingFaceTB/SmolLM2-135M-Instruct" };
const STOP_SIGNALS = ["SIGTERM", "SIGINT"] as const;
const A_DAY = 86_400;

export function addServe(plumb: Command): void {
  const serve = plumb.command("serve").description("Serve models over an OpenAI-compatible API.");
  withModelFlags(serve);
  const model = serve.options.find((option) => option.long === "--model") as Option;
  model.argParser(collect).description += "; NAME=SOURCE names it; may be repeated";
  serve.option("--embed <source>", "like -m, for a language model that is to embed text", collect);
  withTemplateFlags(serve)
    .addOption(
      new Option("--overflow <what>", "for a chat that outgrows the context").choices(["error", "drop-oldest"]),
    )
    .option("--host <address>", "where to listen", nonEmpty, "127.0.0.1")
    .option("--port <n>", "0 takes any free port", wholeNumber(0, 65_535), 8080)
    .addOption(
      new Option("--api-key <key>", "what requests must send as a bearer token")
        .env("PLUMBLINE_API_KEY")
        .argParser(nonEmpty),
    )
    .option("--cors [origins...]", "let pages from these origins call it; with none named, any page")
    .option("--allow-host <name>", "a Host to accept beside localhost, as behind a proxy; may be repeated", collect)
    .option("--max-body <bytes>", "the largest request", wholeNumber(1, 2 ** 28), 8 * 2 ** 20)
    .option("--max-queue <n>", "the most answers that one model has running or waiting", wholeNumber(1, 2 ** 20), 256)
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

/** With no name given, a model on the Hub keeps its own, and another takes its file's or folder's. */
function wantedOf(text: string, embedding?: boolean): Wanted {
  const [, name, source] = text.match(/^([\w.:@/-]+)=(.+)$/) ?? [];
  const isLocal = existsSync(text);
  if (name && !isLocal) return { name, source, embedding };
  if (!isLocal && !/^(https?|file):/i.test(text)) return { name: text, source: text, embedding };
  const path = isLocal ? resolve(text) : text.replace(/[?#].*/, "");
  return { name: basename(path).replace(/(-\d{5}-of-\d{5})?\.(gguf|safetensors)$/, ""), source: text, embedding };
}

function wantedBy({ model = [], embed = [] }: ServeFlags): Wanted[] {
  const wanted = [...model.map((text) => wantedOf(text)), ...embed.map((text) => wantedOf(text, true))];
  const names = wanted.map(({ name }) => name);
  const repeated = names.find((name, index) => names.indexOf(name) < index);
  if (repeated === undefined) return wanted.length > 0 ? wanted : [DEFAULT_MODEL];
  throw new CliError("bad-usage", `Two models are named "${repeated}".`, "name each one, as in -m NAME=SOURCE.");
}

/** Among several models, `--context` is a ceiling, so that one whose own is shorter can be served with the rest. */
async function contextWithin(ceiling: number | undefined, source: string | undefined): Promise<number | undefined> {
  if (ceiling === undefined) return undefined;
  const { inspectModel } = await import("@plumbline/llm");
  return Math.min(ceiling, (await inspectModel(source)).maxContext);
}

async function action(flags: ServeFlags): Promise<void> {
  const wanted = wantedBy(flags);
  const origins = flags.cors === true ? ["*"] : (flags.cors ?? []).map(originOf);
  const chatDefaults = { ...(await templateOptionsOf(flags)), overflow: flags.overflow };

  async function loadRest(loaded: readonly ServedModel[]): Promise<void> {
    if (loaded.length === wanted.length) return serve(loaded, origins, flags);
    const { name, source, embedding } = wanted[loaded.length];
    let fallbacks = 0;
    const onFallback: LoadOptions["onFallback"] = ({ cause }) => {
      fallbacks++;
      note(`${name} goes on on the CPU. ${cause.message}`);
    };
    const context = wanted.length > 1 ? await contextWithin(flags.context, source) : flags.context;
    await withModel({ ...flags, model: source, context }, { embedding, onFallback }, (model) =>
      loadRest([...loaded, { name, source, model, chatDefaults, fallbacks: () => fallbacks }]),
    );
  }
  await loadRest([]);
}

async function serve(models: readonly ServedModel[], origins: readonly string[], flags: ServeFlags): Promise<void> {
  const { host, port, apiKey, maxBody: maxBodyBytes, maxQueue, drainTimeout } = flags;
  const hosts = flags.allowHost?.map((name) => name.toLowerCase().replace(/:\d+$/, ""));
  const { startServer } = await import("../server/server.js");
  const server = await startServer({ models, host, port, hosts, origins, apiKey, maxBodyBytes, maxQueue, log: note });

  // The first signal starts the drain, and a second ends it.
  const [stop, hurry] = [new AbortController(), new AbortController()];
  const onSignal = (): void => (stop.signal.aborted ? hurry : stop).abort();
  for (const name of STOP_SIGNALS) process.on(name, onSignal);
  const names = models.map(({ name }) => name);
  note(`Serving ${names.join(", ")} at ${server.url}`);
  if (flags.json) report(true, { url: server.url, models: names }, []);

  await once(stop.signal, "abort");
  note(`Stopping: requests under way have ${drainTimeout} s to finish.`);
  const timer = setTimeout(() => hurry.abort(), drainTimeout * 1000);
  await server.stop(hurry.signal);
  clearTimeout(timer);
  for (const name of STOP_SIGNALS) process.off(name, onSignal);
}
