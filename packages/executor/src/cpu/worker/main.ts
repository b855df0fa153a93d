// A worker's entry. scripts/generate.ts bundles it into a string, so that users' bundlers need not know about it.
import { registerBlockFormat } from "@plumbline/codecs";
import type { CustomFormat } from "@plumbline/vocab/internal";
import { allocating } from "../../workers/out-of-memory.js";
import { serveRequests } from "../../workers/serve.js";
import { Bank } from "../context/bank.js";
import { descriptorOf } from "../layouts.js";
import { bankRange } from "../memory-map.js";
import type { Answers, Request, Start } from "../protocol.js";
import { createMemory, instantiate } from "../wasm.js";
import { storeChunk } from "./repack.js";
import { Stepper } from "./stepper.js";

let banks: Bank[];
let stepper: Stepper;

function makeMemories({ plan, map, links }: Start): WebAssembly.Memory[] {
  const memories = allocating(() => map.banks.map((bank) => createMemory(...bankRange(bank, plan))));
  for (const link of links) link.postMessage(memories);
  return memories;
}

function receiveMemories({ links: [link] }: Start): Promise<WebAssembly.Memory[]> {
  return new Promise((resolve, reject) => {
    link.onmessage = ({ data }) => resolve(data);
    link.onmessageerror = () => reject(new Error("it could not be sent shared memory"));
  });
}

async function start(request: Start): Promise<void> {
  const { plan, map, modules, thread, threads } = request;
  const memories = thread === 0 ? makeMemories(request) : await receiveMemories(request);
  const instances = await Promise.all(memories.map((memory) => instantiate(modules, memory)));
  banks = map.banks.map((bank, index) => new Bank(memories[index], instances[index], bank, map.workspace, thread));
  for (const [format, { layout, copy, at }] of Object.entries(map.workspace.layouts)) {
    if (format.startsWith("custom_")) registerBlockFormat(format as CustomFormat, layout);
    const descriptor = descriptorOf(layout, copy);
    if (thread === 0) for (const bank of banks) bank.bytes(at, descriptor.length).set(descriptor);
  }
  stepper = new Stepper(plan, map, banks, threads, thread, request.streams);
}

serveRequests<Request, Answers>(async (request, answer) => {
  switch (request.type) {
    case "start":
      await start(request);
      return answer(undefined);
    case "store":
      storeChunk(banks[request.bank], request);
      return answer(request.buffer, [request.buffer]);
    case "time":
      return stepper.time(request.step, answer);
    case "run":
      return stepper.run(request.step, (result) =>
        answer(result, result === "non-finite" ? [] : Object.values(result.values).map(({ buffer }) => buffer)),
      );
  }
});
