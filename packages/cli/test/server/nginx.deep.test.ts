import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import type OpenAI from "openai";
import { describe, expect, onTestFinished, test } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { scratch } from "../plumb.js";
import { type Replica, startReplica } from "./replica.js";
import { clientOf, eventually, metric, send, user } from "./rig.js";

const NGINX = "/usr/sbin/nginx";
const SHIPPED = readFileSync(new URL("../../deploy/nginx.conf", import.meta.url), "utf8");
/** The cache holds whole pages of this many tokens. */
const PAGE = 32;
const GREEDY = { model: "model", temperature: 0, max_tokens: 8 };

async function freePort(): Promise<number> {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Two replicas behind the shipped config, in which only the ports are changed. */
async function startCluster(): Promise<{ url: string; client: OpenAI; replicas: Replica[] }> {
  const replicas = await Promise.all([1, 2].map(() => startReplica(["-m", golden("models/llama/model.gguf")])));
  const ports = [await freePort(), ...replicas.map(({ url }) => new URL(url).port)];
  const site = SHIPPED.replace(/:808(\d)\b/g, (_, index) => `:${ports[index]}`);
  const folder = mkdtempSync(join(scratch, "nginx-"));
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`);
  const main = "daemon off; master_process off; pid nginx.pid; events {}";
  writeFileSync(join(folder, "nginx.conf"), `${main} http { access_log off; ${temporary.join(" ")}\n${site}}`);
  const nginx = spawn(NGINX, ["-p", folder, "-c", "nginx.conf", "-e", "error.log"], { stdio: "ignore" });
  onTestFinished(() => void nginx.kill("SIGKILL"));
  const url = `http://127.0.0.1:${ports[0]}/v1`;
  await eventually(async () => expect((await send({ url }, "/health")).status).toBe(200));
  return { url, client: clientOf(url), replicas };
}

function answersOf(replicas: readonly Replica[]): Promise<number[]> {
  return Promise.all(replicas.map((replica) => metric(replica, "answers_total")));
}

describe.runIf(existsSync(NGINX) || process.env.PLUMBLINE_REQUIRE_NGINX)(
  `replicas behind nginx (needs ${NGINX})`,
  () => {
    test("each conversation stays on one, where its earlier turns are cached", async () => {
      const { client, replicas } = await startCluster();
      const spellings: ((text: string) => OpenAI.ChatCompletionUserMessageParam)[] = [
        (text) => ({ role: "user", content: text }),
        (text) => ({ content: text, role: "user" }),
        (text) => ({ role: "user", content: [{ type: "text", text }] }),
      ];
      for (const [kind, spelling] of spellings.entries()) {
        const before = await answersOf(replicas);
        for (let index = 0; index < 20; index++) {
          const opening = spelling(`"${kind}.${index}" is a story about a lighthouse and its keeper.`);
          const messages = [{ role: "system", content: "Hi" } as const, opening];
          const first = await client.chat.completions.create({ ...GREEDY, messages });
          const second = await client.chat.completions.create({
            ...GREEDY,
            messages: [...messages, first.choices[0].message, spelling("More")],
          });
          const unshared =
            Number(first.usage?.prompt_tokens) - Number(first.usage?.prompt_tokens_details?.cached_tokens);
          expect(unshared).toBeGreaterThan(PAGE);
          expect(second.usage?.prompt_tokens_details?.cached_tokens).toBeGreaterThan(
            Number(first.usage?.prompt_tokens) - PAGE,
          );
        }
        for (const [index, count] of (await answersOf(replicas)).entries())
          expect(count).toBeGreaterThan(before[index]);
      }

      for (const [body, headers] of [
        [{ prompt_cache_key: "one" }, {}],
        [{}, { "X-Session-Id": "two" }],
      ]) {
        const before = await answersOf(replicas);
        for (let index = 0; index < 12; index++) {
          await client.chat.completions.create({ ...GREEDY, ...body, messages: user(`${index}`) }, { headers });
        }
        expect((await answersOf(replicas)).map((count, index) => count - before[index]).sort()).toEqual([0, 12]);
      }
    });

    test("a stored response is found again", async () => {
      const { responses } = (await startCluster()).client;
      const short = { model: "model", max_output_tokens: 1 };
      for (let index = 0; index < 12; index++) {
        const { id } = await responses.create({ ...short, input: user(`Question ${index}`) });
        const next = await responses.create({ ...short, input: user(`More ${index}`), previous_response_id: id });
        expect((await responses.retrieve(next.id)).previous_response_id).toBe(id);
      }
    });

    test("no request is lost when one is stopped under load", async () => {
      const cluster = await startCluster();
      const { client, replicas } = cluster;
      const ask = async (index: number): Promise<string | null> => {
        const request = { ...GREEDY, messages: user(`Question ${index % 24}`) };
        if (index % 5 < 2) return (await client.chat.completions.create(request)).choices[0].message.content;
        return client.chat.completions.stream(request).finalContent();
      };
      const expected: unknown[] = [];
      for (let index = 0; index < 24; index++) expected.push(await ask(index));
      expect(await answersOf(replicas)).not.toContain(0);

      let next = 0;
      const work = async (): Promise<void> => {
        while (next < 300) {
          const index = next++;
          if (index === 100) replicas[0].child.kill("SIGTERM");
          expect(await ask(index)).toBe(expected[index % 24]);
        }
      };
      await Promise.all(Array.from({ length: 12 }, work));
      expect(await replicas[0].exit).toBe(0);

      expect((await send(cluster, "/v1/models", { headers: { host: "other.test" } })).status).toBe(403);
      await expect(client.completions.create({ ...GREEDY, prompt: "a".repeat(2 ** 23) })).rejects.toMatchObject({
        code: "request_too_large",
      });
      replicas[1].child.kill("SIGTERM");
      await replicas[1].exit;
      await expect(ask(0)).rejects.toMatchObject({ status: 503, code: "no_replica" });
    });
  },
);
