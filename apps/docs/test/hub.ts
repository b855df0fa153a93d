import { createHash } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import type { BrowserContext } from "playwright-core";
import { onTestFinished } from "vitest";
import { golden } from "../../../test/support/goldens.js";

export const HUB = "https://huggingface.co";

export interface LocalHub {
  readonly origin: string;
  /** The paths that it was asked for. */
  readonly requests: readonly string[];
  close(): void;
}

const COMMIT = "a".repeat(40);
const FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];
const VISION_FILES = ["chat_template.jinja", "preprocessor_config.json"];
const ADAPTER_FILES = ["adapter_config.json", "adapter_model.safetensors"];

/** It is given whole passages, for which its stand-in's own context is too short. */
const LONG_READER = "HuggingFaceTB/SmolLM2-360M-Instruct";

/** The tiny model that stands in for each one that the manual names. */
const STAND_INS: Record<string, string> = {
  "HuggingFaceTB/SmolLM2-135M-Instruct": golden("models/llama"),
  [LONG_READER]: golden("models/qwen2"),
  "Qwen/Qwen3-0.6B": golden("models/qwen3"),
  "HuggingFaceTB/SmolVLM-256M-Instruct": golden("models/gemma3_vision"),
  "your-name/sql-adapter": golden("models/llama-lora"),
  "openai-community/gpt2": golden("models/gpt2"),
  "sentence-transformers/all-MiniLM-L6-v2": golden("models/bert"),
  "cross-encoder/ms-marco-MiniLM-L6-v2": golden("models/bert_rerank"),
};

/** The tiny models' own template has no place for tools. */
const TOOL_TEMPLATE = `{% for tool in tools or [] %}<tool_call>{{ tool.function.name }}{% endfor %}
{% for message in messages %}{{ message.content }}{% endfor %}`;

function filesOf(folder: string): string[] {
  if (folder.endsWith("_vision")) return [...FILES, ...VISION_FILES];
  return folder.endsWith("-lora") ? ADAPTER_FILES : FILES;
}

function contents(folder: string, path: string, config?: object): Buffer {
  const bytes = readFileSync(join(folder, path));
  if (path === "config.json" && config) return Buffer.from(JSON.stringify({ ...JSON.parse(String(bytes)), ...config }));
  if (path !== "tokenizer_config.json" || folder !== STAND_INS["Qwen/Qwen3-0.6B"]) return bytes;
  return Buffer.from(JSON.stringify({ ...JSON.parse(String(bytes)), chat_template: TOOL_TEMPLATE }));
}

function listing(folder: string, config?: object): object[] {
  return filesOf(folder).map((path) => {
    const bytes = contents(folder, path, config);
    const oid = createHash("sha1").update(`blob ${bytes.length}\0`).update(bytes).digest("hex");
    return { type: "file", path, size: bytes.length, oid };
  });
}

/** A Hugging Face Hub on loopback, so that the snippets run as they stand with no network. `changes` are to each model's config. */
export async function startHub(changes?: object): Promise<LocalHub> {
  const requests: string[] = [];
  const server = createServer(({ url = "" }, response) => {
    requests.push(url);
    const [, repository = "", action, file] = url.match(/^(?:\/api\/models)?\/([^/]+\/[^/]+)\/(\w+)\/\w+\/?(.*)/) ?? [];
    const folder = STAND_INS[repository];
    const config = repository === LONG_READER ? { max_position_embeddings: 8192, ...changes } : changes;
    if (folder && action === "revision") response.end(JSON.stringify({ sha: COMMIT }));
    else if (folder && action === "tree") response.end(JSON.stringify(listing(folder, config)));
    else if (folder && filesOf(folder).includes(file)) response.end(contents(folder, file, config));
    else response.writeHead(404).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  return { origin: `http://127.0.0.1:${port}`, requests, close: () => server.close().closeAllConnections() };
}

/** Answers a browser's requests to the Hub from a local one, until the test ends. */
export async function standInForHub(browser: BrowserContext, config?: object): Promise<LocalHub> {
  const hub = await startHub(config);
  await browser.route(`${HUB}/**`, async (route) => {
    await route.fulfill({ response: await route.fetch({ url: route.request().url().replace(HUB, hub.origin) }) });
  });
  onTestFinished(() => browser.unrouteAll().then(hub.close));
  return hub;
}
