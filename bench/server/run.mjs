// What a heavy request costs `plumb serve`, and the small requests beside it, over loopback. It reads Linux's /proc.
// usage: npm run bench:server -- [PART OF A LOAD'S NAME]
import { fork } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { chat, embed, LOADS } from "./loads.mjs";

const CONTEXT = 2048;
const PAUSE_MS = 250;
const [filter = ""] = process.argv.slice(2);
const pathOf = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** The tests' tiny Qwen2, with more positions. */
function writeModel() {
  const folder = mkdtempSync(join(tmpdir(), "plumbline-bench-"));
  cpSync(pathOf("test/goldens/models/qwen2"), folder, {
    recursive: true,
    filter: (path) => !/gguf$|expected/.test(path),
  });
  const config = JSON.parse(readFileSync(join(folder, "config.json"), "utf8"));
  writeFileSync(join(folder, "config.json"), JSON.stringify({ ...config, max_position_embeddings: CONTEXT }));
  return folder;
}

async function startServer(folder) {
  const models = ["-m", `chat=${folder}`, "-m", `embed=${pathOf("test/goldens/models/bert/model.gguf")}`];
  const flags = ["--backend", "cpu", "--threads", "1", "--port", "0", "--json", "--quiet"];
  const child = fork(pathOf("packages/cli/dist/plumb.js"), ["serve", ...models, ...flags], {
    execArgv: ["--import", new URL("probe.mjs", import.meta.url).href],
    stdio: ["ignore", "pipe", "inherit", "ipc"],
  });
  const { url } = JSON.parse((await once(child.stdout, "data"))[0]);
  async function measure() {
    child.send("measure");
    return (await once(child, "message"))[0];
  }
  return { url, child, measure };
}

function encoded({ body, ...rest }) {
  return { ...rest, bytes: Buffer.from(typeof body === "string" ? body : JSON.stringify(body)) };
}

/** Gives the status. A server that refuses a body may close the connection before all of it is sent. */
async function send(url, { path, bytes, isUnread }) {
  const outgoing = request(new URL(path, url), { method: "POST" }).end(bytes);
  const [response] = await once(outgoing, "response");
  for (const side of [outgoing, response]) side.on("error", () => {});
  if (!isUnread) await finished(response.resume());
  return response.statusCode;
}

async function isBusy(url) {
  const metrics = await (await fetch(new URL("/metrics", url))).text();
  return /^plumbline_queue_places_used\S* [1-9]/m.test(metrics);
}

async function run(folder, requests) {
  const { url, child, measure } = await startServer(folder);
  try {
    const small = encoded(chat("Hi"));
    for (const each of [small, encoded(embed("Hi"))]) await send(url, each);
    await measure();
    let isOpen = true;
    const statuses = Promise.all(requests.map((each) => send(url, each))).finally(() => {
      isOpen = false;
    });
    let waitMs = 0;
    do {
      const started = performance.now();
      const status = await send(url, small);
      if (status !== 200) throw new Error(`A small request got ${status}.`);
      waitMs = Math.max(waitMs, performance.now() - started);
      await Promise.race([sleep(PAUSE_MS), ...(isOpen ? [statuses] : [])]);
    } while (isOpen || (await isBusy(url)));
    return { statuses: [...new Set(await statuses)].join(", "), waitMs, ...(await measure()) };
  } finally {
    child.kill("SIGKILL");
  }
}

const printRow = (cells) => console.log(`| ${cells.join(" | ")} |`);
const whole = (value) => Math.round(value).toLocaleString("en-US");

const folder = writeModel();
printRow(["load", "usual size", "status", "CPU ms", "peak MB", "hold, CPU ms", "hold, ms", "small request, ms"]);
printRow(["---", ...Array(7).fill("--:")]);
for (const [name, { usual, make }] of Object.entries(LOADS).filter(([name]) => name.includes(filter))) {
  const runs = [];
  for (const size of [usual / 10, usual, usual * 10]) {
    runs.push(Number.isInteger(size) ? await run(folder, make(size).map(encoded)) : undefined);
  }
  const bySize = (read) => runs.map((each) => (each ? read(each) : "–")).join(" / ");
  const most = (read) => whole(Math.max(...runs.filter(Boolean).map(read)));
  printRow([
    name,
    whole(usual),
    bySize(({ statuses }) => statuses),
    bySize(({ cpuMs }) => whole(cpuMs)),
    bySize(({ peakMb }) => whole(peakMb)),
    most(({ hold }) => hold.cpu),
    most(({ hold }) => hold.wall),
    most(({ waitMs }) => waitMs),
  ]);
}
rmSync(folder, { recursive: true });
