import { appendFile, mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join } from "node:path";

export const MAX_ENTRIES = 1000;
const MAX_ENTRY_LENGTH = 10_000;
/** What one asks a model is nobody else's business. */
const PRIVATE = { mode: 0o600 };

function historyPath(): string {
  const { PLUMBLINE_HISTORY, XDG_STATE_HOME } = process.env;
  return PLUMBLINE_HISTORY ?? join(XDG_STATE_HOME || join(homedir(), ".local", "state"), "plumbline", "history");
}

/** The lines that the up arrow recalls. A file that cannot be read or written costs only the memory of them. */
export class History {
  private constructor(
    private readonly path: string,
    /** Newest first. */
    readonly entries: string[],
  ) {}

  static async open(): Promise<History> {
    const path = historyPath();
    const lines = (await readFile(path, "utf8").catch(() => "")).split(/\r?\n/).filter(Boolean);
    const kept = lines.slice(-MAX_ENTRIES);
    if (lines.length > 2 * MAX_ENTRIES) {
      const partial = `${path}.${process.pid}.partial`;
      await writeFile(partial, `${kept.join("\n")}\n`, PRIVATE)
        .then(() => rename(partial, path))
        .catch(() => {});
    }
    return new History(path, kept.reverse());
  }

  /** It appends, so that two chats at once lose nothing of each other's. */
  async add(entry: string): Promise<void> {
    if (entry === this.entries[0] || entry.length > MAX_ENTRY_LENGTH) return;
    this.entries.unshift(entry);
    if (this.path === "") return;
    await mkdir(dirname(this.path), { recursive: true })
      .then(() => appendFile(this.path, `${entry}\n`, PRIVATE))
      .catch(() => {});
  }
}
