import { setImmediate as pause } from "node:timers/promises";
import { inspectModel, type ModelInfo } from "@plumbline/llm";
import { ApiError, quote } from "../http/api-error.js";
import { Guests, type Loader, type Resident, type ServedModel } from "./guests.js";

/** A model that a request may name. */
export interface Listed {
  readonly name: string;
  /** What `inspect` takes. Absent for the library's default model. */
  readonly source?: string;
  /** On disk, or for a model that stays loaded, in memory. */
  readonly bytes: number;
  /** In milliseconds since 1970. */
  readonly modified: number;
}

/** The models that are loaded when a request names them. None of this reads a path or starts a download. */
export interface Shelf extends Loader {
  list(): Promise<Listed[]>;
  /** The context that the model would be loaded with. */
  contextFor(info: ModelInfo): number;
  /** By its full name or a short one. */
  find(name: string): Promise<Listed | undefined>;
}

export interface ModelsOptions {
  /** These stay loaded. */
  readonly models: readonly ServedModel[];
  readonly shelf?: Shelf;
}

type Task = "generate" | "embed" | "rerank" | "tokenize";

function namesOf(models: readonly { readonly name: string }[]): string {
  return models.map(({ name }) => quote(name)).join(", ") || "none";
}

function can({ model }: ServedModel, task: Task): boolean {
  return task === "tokenize" || task === (model.embeds ? "embed" : model.reranks ? "rerank" : "generate");
}

/** The models that the server has: those that it was started with, and those that it loads on demand. */
export class Models {
  readonly #fixed: readonly (Resident & Listed)[];
  readonly #shelf: Shelf | undefined;
  readonly #guests: Guests | undefined;
  readonly #infos = new Map<string, Promise<ModelInfo>>();

  constructor({ models, shelf }: ModelsOptions) {
    const modified = Date.now();
    this.#fixed = models.map((served) => ({
      ...served,
      served,
      bytes: served.model.memoryBytes,
      modified,
      expires: Infinity,
    }));
    this.#shelf = shelf;
    this.#guests =
      shelf && new Guests(shelf, shelf.maxBytes - this.residents.reduce((sum, { bytes }) => sum + bytes, 0));
  }

  /** An adapter is part of its model, and is not counted again. */
  get residents(): Resident[] {
    return [...this.#fixed.filter(({ served }) => !served.lora), ...(this.#guests?.all ?? [])];
  }

  resident(name: string): Resident | undefined {
    return [...this.#fixed, ...this.residents].find((each) => each.name === name);
  }

  async list(): Promise<Listed[]> {
    const shelved = (await this.#shelf?.list()) ?? [];
    return [...this.#fixed, ...shelved.filter(({ name }) => !this.#fixed.some((each) => each.name === name))];
  }

  /** The full name of a request's model. It need not give one if only one of those that stay loaded can serve it. */
  async find(name: string | undefined, task: Task): Promise<string> {
    if (name) return (this.resident(name) ?? (await this.named(name))).name;
    const able = this.#fixed.filter(({ served }) => !served.lora && can(served, task));
    if (able.length === 1) return able[0].name;
    throw this.#wrongModel("missing_required_parameter", "model is missing", task);
  }

  async named(name: string): Promise<Listed> {
    // Ollama's clients add this tag to a name that has none.
    const spellings = [name, name.replace(/:latest$/, "")];
    const fixedAs = (names: readonly (string | undefined)[]): Listed | undefined =>
      this.#fixed.find((each) => names.includes(each.name)) ??
      this.#fixed.find((each) => each.source !== undefined && names.includes(each.source));
    const found = fixedAs(spellings) ?? (await this.#shelf?.find(name));
    if (found) return fixedAs([found.name]) ?? found;
    const problem = `The model ${quote(name)} does not exist; this server has ${namesOf(await this.list())}.`;
    const fix = this.#shelf ? "fetch it with `plumb pull`" : "serve yours with -m NAME=SOURCE";
    throw new ApiError("model_not_found", problem, `name one of those, or ${fix}.`, "model");
  }

  /** Loads the model if need be, and keeps it until the signal fires, and then for `keepAlive` milliseconds. */
  async use(name: string, task: Task, signal: AbortSignal, keepAlive?: number): Promise<ServedModel> {
    const fixed = this.#fixed.find((each) => each.name === name);
    const served = fixed?.served ?? (await (this.#guests as Guests).use(name, signal, keepAlive));
    // Reading a long request and rendering its prompt each get a turn of the event loop.
    await pause();
    if (can(served, task)) return served;
    throw this.#wrongModel("invalid_value", `${quote(name)} cannot ${task}`, task);
  }

  /** Does nothing to a model that the server was started with. */
  async unload(name: string): Promise<void> {
    await this.#guests?.unload(name);
  }

  /** What the model's headers say. */
  inspect({ name, source, modified }: Listed): Promise<ModelInfo> {
    const key = `${modified} ${name}`;
    const info = this.#infos.get(key) ?? inspectModel(source, { offline: true });
    this.#infos.set(key, info);
    info.catch(() => this.#infos.delete(key));
    return info;
  }

  contextOf(name: string, info: ModelInfo): number | undefined {
    return this.resident(name)?.served.model.contextLength ?? this.#shelf?.contextFor(info);
  }

  async close(): Promise<void> {
    await this.#guests?.close();
  }

  #wrongModel(code: "invalid_value" | "missing_required_parameter", what: string, task: Task): ApiError {
    const able = this.residents.filter(({ served }) => can(served, task));
    const fix =
      able.length > 0 || this.#shelf ? "name one that can." : `serve one with ${task === "embed" ? "--embed" : "-m"}.`;
    return new ApiError(code, `${what}; of the models that are loaded, ${namesOf(able)} can ${task}.`, fix, "model");
  }
}
