import { checkOptions, ofType, type Rule } from "../base/checks.js";
import { LlmError } from "../base/errors.js";
import type { Folder, ModelFile, Session, SourceOptions } from "./files.js";

/** Bytes done so far, over all files of the phase. */
export interface CheckpointProgress {
  readonly phase: "download" | "quantize";
  readonly loaded: number;
  readonly total: number;
}

export interface SessionOptions extends SourceOptions {
  /** Stops the work until the model is prepared. Later reads outlive it, since a fallback needs them. */
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: CheckpointProgress) => void;
  /** Hears of trouble that the load got past, such as a cache that cannot be written. */
  readonly onWarning?: (message: string) => void;
  /** Asks for the newest version, and fails if the cache cannot take it. */
  readonly isPull?: boolean;
}

const HUB_RULES: Record<string, Rule> = { token: ofType("string"), endpoint: ofType("string") };

/** Everything that one checkpoint holds open. */
export class Resources implements Session {
  readonly #controller = new AbortController();
  readonly #files: ModelFile[] = [];
  readonly #abort = (): void => this.#controller.abort(this.options.signal?.reason);
  readonly signal = this.#controller.signal;
  readonly hub: Session["hub"];
  readonly offline?: boolean;
  readonly isPull?: boolean;

  constructor(readonly options: SessionOptions) {
    ({ hub: this.hub, offline: this.offline, isPull: this.isPull } = options);
    checkOptions(options.hub ?? {}, HUB_RULES);
    options.signal?.throwIfAborted();
    options.signal?.addEventListener("abort", this.#abort);
  }

  readonly warn = (message: string): void => this.options.onWarning?.(message);

  hold(file: ModelFile): ModelFile {
    this.#files.push(file);
    return file;
  }

  paths(): string[] {
    return this.#files.flatMap((file) => file.path ?? []);
  }

  /** The folder, with each file opened once and closed with the checkpoint. */
  adopt(folder: Folder): Folder {
    const opened = new Map<string, ModelFile | undefined>();
    const open = async (name: string): Promise<ModelFile | undefined> => {
      if (!opened.has(name)) opened.set(name, await folder.open(name).then((file) => file && this.hold(file)));
      return opened.get(name);
    };
    return { ...folder, open };
  }

  /** Downloads the companions and all else that has been opened. The weights come last, since they mark a model whole. */
  async download(
    folder: Folder,
    { files, companions }: { readonly files: readonly ModelFile[]; readonly companions: readonly string[] },
  ): Promise<void> {
    for (const name of companions) await folder.open(name);
    for (const file of this.#files) if (!files.includes(file)) await file.download?.();
    const total = files.reduce((sum, file) => sum + file.size, 0);
    let earlier = 0;
    let reported: number | undefined;
    const report = (loaded: number): void => {
      if (loaded !== reported) this.options.onProgress?.({ phase: "download", loaded, total });
      reported = loaded;
    };
    for (const file of files) {
      await file.download?.((loaded) => report(earlier + loaded));
      earlier += file.size;
    }
    if (reported !== undefined) report(total);
  }

  outliveSignal(): void {
    this.options.signal?.removeEventListener("abort", this.#abort);
  }

  async close(): Promise<void> {
    this.outliveSignal();
    this.#controller.abort(new LlmError("bad-option", "The checkpoint is closed.", "load the model again."));
    await Promise.all(this.#files.splice(0).map((file) => file.close?.()));
  }
}
