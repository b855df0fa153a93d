// How long a page's main thread is held while a model loads and answers, on a first visit and on a second, with the model
// on that thread and in a worker.
// usage: npm run bench:page -- FOLDER [QUANT] [BACKEND]
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { buildPage } from "../test/browser/build-page.js";
import { launchChromium } from "../test/support/chromium.js";
import { serveStatic } from "../test/support/static-server.js";

/** One frame at 60 Hz. */
const FRAME_MS = 16;
const [folder, quant = "q8_0", backend = "cpu"] = process.argv.slice(2);

interface TraceEvent {
  readonly name: string;
  readonly pid: number;
  readonly tid: number;
  /** Microseconds of the thread's own time, which other work on the machine does not stretch. */
  readonly tdur?: number;
  readonly args?: { readonly name?: string };
}

async function tasksDuring(page: Page, script: string): Promise<object> {
  const devtools = await page.context().newCDPSession(page);
  const events: TraceEvent[] = [];
  devtools.on("Tracing.dataCollected", ({ value }) => events.push(...(value as unknown as TraceEvent[])));
  await devtools.send("Tracing.start", { categories: "-*,disabled-by-default-devtools.timeline" });
  await page.evaluate(script);
  await Promise.all([
    new Promise((done) => devtools.once("Tracing.tracingComplete", done)),
    devtools.send("Tracing.end"),
  ]);

  const threadOf = ({ pid, tid }: TraceEvent): string => `${pid} ${tid}`;
  const main = new Set(events.filter(({ args }) => args?.name === "CrRendererMain").map(threadOf));
  const times = events
    .filter((event) => event.name === "RunTask" && main.has(threadOf(event)))
    .map(({ tdur = 0 }) => Math.round(tdur / 1000))
    .sort((a, b) => b - a);
  return {
    tasks: times.length,
    overAFrame: times.filter((ms) => ms > FRAME_MS).length,
    longestMs: times.slice(0, 5).join(" "),
  };
}

const loadWith = (loader: string): string =>
  `plumbline.${loader}("./model/", ${JSON.stringify({ quant, backend })}).then((m) => { self.model = m; })`;
const ANSWER = `(async () => {
  const messages = [{ role: "user", content: "Name three rivers." }];
  for await (const _ of model.chat(messages, { maxTokens: 32, ignoreEos: true }));
})()`;

const site = await mkdtemp(join(tmpdir(), "plumbline-bench-"));
await buildPage(site);
const browser = await launchChromium({ webgpu: backend === "gpu" });
const page = await browser.newPage();
const results: Record<string, object> = {};
for (const loader of ["loadModel", "loadModelInWorker"]) {
  // A new origin has an empty cache.
  const server = await serveStatic({ "/": site, "/model/": folder }, { isolated: true });
  for (const visit of ["first", "second"]) {
    await page.goto(server.origin);
    results[`${loader}, ${visit} load`] = await tasksDuring(page, loadWith(loader));
    results[`${loader}, ${visit} answer`] = await tasksDuring(page, ANSWER);
  }
  await server.close();
}
console.table(results);
await Promise.all([browser.close(), rm(site, { recursive: true })]);
