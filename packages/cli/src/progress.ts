import { SingleBar } from "cli-progress";
import { formatBytes, formatCount, note, settings } from "./terminal.js";

const tokens = (count: number): string => `${formatCount(count)} tokens`;

const PHASES = {
  download: { label: "Downloading", show: formatBytes },
  quantize: { label: "Quantizing", show: formatBytes },
  load: { label: "Loading", show: formatBytes },
  calibrate: { label: "Calibrating", show: tokens },
  measure: { label: "Measuring", show: formatCount },
  compare: { label: "Comparing", show: tokens },
  check: { label: "Checking", show: formatCount },
} as const;

interface Progress {
  readonly phase: keyof typeof PHASES;
  readonly loaded: number;
  readonly total: number;
}

/** One bar on stderr for the phase under way. A log gets a line every few seconds instead. */
class ProgressBar {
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
    if (settings.isQuiet || (phase === "load" && !process.stderr.isTTY)) return;
    const { label, show } = PHASES[phase];
    const payload = { label, done: show(loaded), size: show(total) };
    if (!this.#phase) this.#bar.start(total, loaded, payload);
    this.#phase = phase;
    this.#bar.setTotal(total);
    this.#bar.update(loaded, payload);
  }

  /** Frees the line. The next update draws the bar again. */
  stop(): void {
    if (this.#phase) this.#bar.stop();
    this.#phase = undefined;
  }
}

interface Hooks {
  onProgress(progress: Progress): void;
  onNotice(notice: string): void;
}

/** Shows a bar while `work` runs, and its notices between the bar's lines. */
export function withProgress<Result>(work: (hooks: Hooks) => Promise<Result>): Promise<Result> {
  const bar = new ProgressBar();
  const onNotice = (notice: string): void => {
    bar.stop();
    note(notice);
  };
  // A fallback loads the weights again after `work`, in the middle of an answer that a bar would overwrite.
  let isWorking = true;
  function onProgress(progress: Progress): void {
    // A vision tower is downloaded at the first image, before that answer starts.
    if (isWorking || progress.phase === "download") bar.update(progress);
    if (!isWorking && progress.loaded >= progress.total) bar.stop();
  }
  return work({ onProgress, onNotice }).finally(() => {
    isWorking = false;
    bar.stop();
  });
}
