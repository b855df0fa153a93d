import pRetry from "p-retry";
import pTimeout from "p-timeout";
import { LlmError, problemOf, quote } from "../base/errors.js";
import type { Session } from "./files.js";

export const DEFAULT_STALL_SECONDS = 10;
const RETRIES = 5;
/** For a stall, which costs its whole wait each time, and for a server that has never answered. */
const FEW_RETRIES = 2;
const FIRST_PAUSE_MS = 500;
/** The Hub counts requests in windows of five minutes. */
const LONGEST_WAIT_SECONDS = 300;
const RETRIED_STATUSES = [408, 429, 500, 502, 503, 504];

/** What a platform says about the network. */
export interface Network {
  /** The Hub, or a mirror of it. */
  readonly endpoint: string;
  /** Sent to the endpoint's origin alone; `fetch` drops it when a redirect leaves that. */
  readonly token?: string;
  readonly stallSeconds: number;
  /** The parts of a fix that differ between Node and a page. */
  readonly advice: { readonly token: string; readonly endpoint: string; readonly connection: string };
  fetch(url: URL, init: { headers: Record<string, string>; signal: AbortSignal }): Promise<Response>;
}

interface Retry {
  readonly retries: number;
  /** How long the server asked to be left alone. */
  readonly waitSeconds?: number;
}

const retryable = new WeakMap<Error, Retry>();

/** Marks a failure that `Client.retrying` tries again. */
function transient(error: LlmError, retry: Retry = { retries: RETRIES }): LlmError {
  retryable.set(error, retry);
  return error;
}

/** A URL's query and user name can hold secrets, so messages leave them out. */
export function labelOf(url: URL): string {
  return url.origin + url.pathname;
}

/** The Hub puts `RateLimit` on every answer, so it counts only when it says that no requests remain. */
function secondsToWait({ status, headers }: Response): number | undefined {
  const reset = status === 429 && headers.get("ratelimit")?.match(/;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)/)?.[1];
  const after = reset || headers.get("retry-after") || "";
  const seconds = /^\d+$/.test(after) ? Number(after) : Math.ceil((Date.parse(after) - Date.now()) / 1000);
  return seconds > 0 ? seconds : undefined;
}

export function brokenOff(url: URL, where: string, cause?: unknown): LlmError {
  const problem = `The download of ${quote(labelOf(url))} broke off${where}.`;
  const fix = "try again; what has arrived is kept where it can be.";
  return transient(new LlmError("download-failed", problem, fix, { cause }));
}

function busy(url: URL, response: Response): LlmError {
  const waitSeconds = secondsToWait(response);
  const why = response.status === 429 ? ": too many requests" : "";
  const problem = `${quote(labelOf(url))} answered HTTP ${response.status}${why}.`;
  const error = new LlmError("download-failed", problem, `try again ${waitSeconds ? `in ${waitSeconds} s` : "later"}.`);
  return (waitSeconds ?? 0) > LONGEST_WAIT_SECONDS ? error : transient(error, { retries: RETRIES, waitSeconds });
}

/** Makes the requests of one load, and decides which failures deserve another try. */
export class Client {
  readonly signal: AbortSignal;
  /** Set while a cached copy can stand in, so that a server which is down costs no retries. */
  hasFallback = false;
  #hasAnswered = false;
  #isTokenRefused = false;

  constructor(
    readonly network: Network,
    private readonly session: Session,
  ) {
    this.signal = session.signal;
  }

  /** Runs `attempt` until it succeeds, with pauses that double, and any longer one that the server asks for. */
  retrying<Result>(attempt: () => Promise<Result>): Promise<Result> {
    const { signal } = this;
    return pRetry(attempt, {
      retries: RETRIES,
      minTimeout: FIRST_PAUSE_MS,
      signal,
      shouldRetry: async ({ error, attemptNumber }) => {
        const { retries = 0, waitSeconds } = retryable.get(error) ?? {};
        if (attemptNumber > retries || (this.hasFallback && !this.#hasAnswered)) return false;
        if (!waitSeconds) return true;
        this.session.warn(`${problemOf(error as LlmError)} Waiting ${waitSeconds} s, as it asks.`);
        await pTimeout(new Promise(() => {}), { milliseconds: 1000 * waitSeconds, message: false, signal });
        return true;
      },
    });
  }

  /** One try at a request. An answer that is worth another is thrown. */
  async request(url: URL, range?: string): Promise<Response> {
    const headers: Record<string, string> = range ? { Range: `bytes=${range}` } : {};
    const token = this.#tokenFor(url);
    const response = await this.#fetch(url, token ? { ...headers, Authorization: `Bearer ${token}` } : headers);
    if (RETRIED_STATUSES.includes(response.status)) {
      await discard(response);
      throw busy(url, response);
    }
    this.#hasAnswered = true;
    if (!token || response.status !== 401) return response;
    // The Hub refuses a bad token even for a model that needs none.
    await discard(response);
    this.#dropToken("The Hub refused the token, which may have expired");
    return this.request(url, range);
  }

  /** A body's chunks. A connection that breaks or stalls is thrown as transient. (Safari cannot iterate a stream.) */
  async *chunks(url: URL, response: Response, where = (): string => ""): AsyncGenerator<Uint8Array> {
    const reader = response.body?.getReader();
    if (!reader) return;
    const broken = (cause: unknown): never => {
      this.signal.throwIfAborted();
      throw brokenOff(url, where(), cause);
    };
    try {
      for (;;) {
        const { done, value } = await this.#unlessStalled(url, reader.read().catch(broken));
        if (done) return;
        yield value;
      }
    } finally {
      await reader.cancel().catch(() => {});
    }
  }

  /** What to do about a model that needs a token. */
  get tokenFix(): string {
    return `${this.network.advice.token}${this.#isTokenRefused ? "; the present one is invalid or has expired" : ""}.`;
  }

  gated(what: string): LlmError {
    const fix = `accept its terms on its page, and with that account ${this.tokenFix}`;
    return new LlmError("access-denied", `${quote(what)} is gated: its files need its publisher's consent.`, fix);
  }

  /** The error for an answer that is not the file. */
  async refusal(url: URL, response: Response): Promise<LlmError> {
    await discard(response);
    const { status, headers } = response;
    if (headers.get("x-error-code") === "GatedRepo") return this.gated(labelOf(url));
    const reason = headers.get("x-error-message");
    const answered = `${quote(labelOf(url))} answered HTTP ${status}${reason ? ` (${quote(reason)})` : ""}`;
    if (status === 401 || status === 403) {
      const fix = `check the address; for a private or gated model on the Hub, ${this.tokenFix}`;
      return new LlmError("access-denied", `${answered}: access is denied.`, fix);
    }
    if (status === 404) return new LlmError("model-not-found", `${answered}: not found.`, "check the address.");
    return new LlmError("download-failed", `${answered}; expected a file.`, "check the address, or try again later.");
  }

  #tokenFor(url: URL): string | undefined {
    const { token, endpoint } = this.network;
    if (!token || url.origin !== new URL(endpoint).origin) return undefined;
    // `fetch` would quote such a token in its error.
    if (/[^!-~]/.test(token)) this.#dropToken("The token has characters that no token has");
    return this.#isTokenRefused ? undefined : token;
  }

  #dropToken(why: string): void {
    if (!this.#isTokenRefused) this.session.warn(`${why}, so requests go without it.`);
    this.#isTokenRefused = true;
  }

  async #fetch(url: URL, headers: Record<string, string>): Promise<Response> {
    const hangUp = new AbortController();
    try {
      const signal = AbortSignal.any([this.signal, hangUp.signal]);
      return await this.#unlessStalled(url, this.network.fetch(url, { headers, signal }));
    } catch (cause) {
      hangUp.abort();
      this.signal.throwIfAborted();
      if (cause instanceof LlmError) throw cause;
      const problem = `${quote(labelOf(url))} could not be reached (${reasonOf(cause as Error)}).`;
      const error = new LlmError("offline", problem, `${this.network.advice.connection}, then try again.`, { cause });
      throw transient(error, { retries: this.#hasAnswered ? RETRIES : FEW_RETRIES });
    }
  }

  #unlessStalled<Result>(url: URL, work: Promise<Result>): Promise<Result> {
    const { stallSeconds, advice } = this.network;
    const fallback = (): never => {
      const problem = `${quote(labelOf(url))} stalled: it sent nothing for ${stallSeconds} s.`;
      const error = new LlmError("download-failed", problem, `${advice.connection}, then try again.`);
      throw transient(error, { retries: FEW_RETRIES });
    };
    return pTimeout(work, { milliseconds: 1000 * stallSeconds, fallback });
  }
}

/** Node gives the system's code, or a proxy's refusal, at the end of a chain of causes. A page is told nothing. */
function reasonOf({ cause }: Error): string {
  if (!(cause instanceof Error)) return "no answer";
  const { code, message } = cause as Error & { code?: unknown };
  if (cause.cause) return reasonOf(cause);
  return typeof code === "string" && !code.startsWith("UND_") ? code : message;
}

/** Frees the connection of an answer whose body is not wanted. */
export async function discard(response: Response): Promise<void> {
  await response.body?.cancel().catch(() => {});
}
