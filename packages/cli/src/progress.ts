import type { Progress } from "@plumbline/llm";
import { SingleBar } from "cli-progress";
import { formatBytes } from "./terminal.js";

const LABELS = { download: "Downloading", quantize: "Quantizing", load: "Loading" } as const;

/** One bar on stderr for the phase under way. A log gets a line every few seconds instead. */
export class ProgressBar {
  #phase: Progress["phase"] | undefined;
  readonly #bar = new SingleBar({
    format: "{label} {bar} {percentage}%  {done} of {size}",
    barCompleteChar: "█",
    barIncompleteChar: "░",
    barsize: 30,
    clearOnComplete: process.stderr.isTTY,
    // With wrapping left on, Ctrl-C leaves the terminal as it found it.
    linewrap: true,
    noTTYOutput: true,
    notTTYSchedule: 5000,
  });

  update({ phase, loaded, total }: Progress): void {
    if (phase !== this.#phase) this.stop();
    // Loading comes with every command and is quick, so it stays out of logs.
    if (phase === "load" && !process.stderr.isTTY) return;
    const payload = { label: LABELS[phase], done: formatBytes(loaded), size: formatBytes(total) };
    if (!this.#phase) this.#bar.start(total, loaded, payload);
    this.#phase = phase;
    this.#bar.update(loaded, payload);
  }

  /** Frees the line. The next update draws the bar again. */
  stop(): void {
    if (this.#phase) this.#bar.stop();
    this.#phase = undefined;
  }
}
