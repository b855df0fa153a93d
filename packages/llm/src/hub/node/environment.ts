import { homedir } from "node:os";
import { join } from "node:path";
import { LlmError } from "../../base/errors.js";
import { DEFAULT_STALL_SECONDS, type Network } from "../client.js";
import type { SourceOptions } from "../files.js";
import { parseEndpoint } from "../http.js";
import { DEFAULT_ENDPOINT } from "../listing.js";
import { userCacheFolder } from "./cache.js";
import { readIfThere } from "./disk.js";

/** The longest that a timer can run. */
const LONGEST_STALL_SECONDS = 2 ** 21;

const ADVICE: Network["advice"] = {
  token: "set HF_TOKEN to an access token",
  endpoint: "HF_ENDPOINT",
  connection: "check the address, the connection and any HTTPS_PROXY",
};

/** The first of these variables that is set and not empty. */
function variable(...names: string[]): string | undefined {
  return names.map((name) => process.env[name]?.trim()).find(Boolean);
}

function pathFrom(...names: string[]): string | undefined {
  return variable(...names)?.replace(/^~(?=$|[\\/])/, homedir());
}

function hubHome(): string {
  return pathFrom("HF_HOME") ?? join(userCacheFolder(), "huggingface");
}

export function hubCacheFolder(): string {
  return pathFrom("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") ?? join(hubHome(), "hub");
}

/** A user's own store, and then that of the service which Ollama's installer sets up on Linux. */
export function ollamaFolders(): string[] {
  const chosen = pathFrom("OLLAMA_MODELS");
  return chosen ? [chosen] : [homedir(), "/usr/share/ollama"].map((home) => join(home, ".ollama", "models"));
}

export function isHubOffline(): boolean {
  return /^(1|true|yes|on)$/i.test(variable("HF_HUB_OFFLINE") ?? "");
}

/** As curl does, it takes a bare `host:port`. The address may hold a password, so no message quotes it. */
function proxyFrom(name: string): string {
  const text = variable(name.toLowerCase(), name) ?? "";
  const address = text === "" || text.includes("://") ? text : `http://${text}`;
  if (address === "" || (URL.canParse(address) && /^https?:/i.test(address))) return address;
  throw new LlmError("bad-option", `${name} is not the address of an HTTP proxy.`, "set it like http://host:3128.");
}

/** Node's own `fetch` passes over the proxy variables. Bun's and Deno's honour them. */
async function chooseFetch(): Promise<Network["fetch"]> {
  const isNode = !("bun" in process.versions || "deno" in process.versions);
  const [httpProxy, httpsProxy] = isNode ? ["HTTP_PROXY", "HTTPS_PROXY"].map(proxyFrom) : [];
  if (!httpProxy && !httpsProxy) return (url, init) => fetch(url, init);
  const undici = await import("undici");
  const noProxy = variable("no_proxy", "NO_PROXY") ?? "";
  // Proxies commonly allow tunnels to port 443 alone, so plain HTTP is forwarded.
  const dispatcher = new undici.EnvHttpProxyAgent({ httpProxy, httpsProxy, noProxy, proxyTunnel: false });
  return (url, init) => undici.fetch(url, { ...init, dispatcher }) as Promise<unknown> as Promise<Response>;
}

/** From the options, or else the variables that Hugging Face's own client reads. */
export async function networkOf({ hub }: SourceOptions): Promise<Network> {
  const saved = (): Promise<string | undefined> => readIfThere(pathFrom("HF_TOKEN_PATH") ?? join(hubHome(), "token"));
  const stallSeconds = Number(variable("HF_HUB_DOWNLOAD_TIMEOUT"));
  let chosen: Promise<Network["fetch"]> | undefined;
  return {
    endpoint: parseEndpoint(hub?.endpoint ?? variable("HF_ENDPOINT") ?? DEFAULT_ENDPOINT),
    token: hub?.token?.trim() ?? variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN") ?? (await saved()),
    stallSeconds: stallSeconds > 0 ? Math.min(stallSeconds, LONGEST_STALL_SECONDS) : DEFAULT_STALL_SECONDS,
    advice: ADVICE,
    async fetch(url, init) {
      chosen ??= chooseFetch();
      return (await chosen)(url, init);
    },
  };
}
