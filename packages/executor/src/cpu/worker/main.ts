// A worker's entry. scripts/generate.ts bundles it into a string, so that users' bundlers need not know about it.
import { createMemory, instantiate } from "../exports.js";
import { bankRange } from "../memory-map.js";
import type { Answers, Envelope, Reply, Start } from "../protocol.js";
import { allocating, Bank, OutOfMemory } from "./bank.js";
import { storeChunk } from "./repack.js";
import { Stepper } from "./stepper.js";

declare const port: MessagePort;

let banks: Bank[];
let stepper: Stepper;

async function start({ plan, map, module, memories, thread, threads }: Start): Promise<void> {
  banks = await Promise.all(
    map.banks.map(async (bank, index) => {
      const memory = memories?.[index] ?? allocating(() => createMemory(...bankRange(bank, plan)));
      return new Bank(memory, await instantiate(module, memory), bank, map.workspace, thread);
    }),
  );
  stepper = new Stepper(plan, map, banks, threads);
}

async function serve({ id, request }: Envelope): Promise<void> {
  const answer = (value: Answers[keyof Answers], transfer: ArrayBufferLike[] = []): void =>
    port.postMessage({ id, answer: value } satisfies Reply, transfer);
  switch (request.type) {
    case "start":
      await start(request);
      return answer(undefined);
    case "store":
      storeChunk(banks[request.bank], request);
      return answer(request.buffer, [request.buffer]);
    case "run":
      return stepper.run(request.step, (result) =>
        answer(result, result === "non-finite" ? [] : Object.values(result.values).map(({ buffer }) => buffer)),
      );
  }
}

function fail(failure: "out-of-memory" | "crash", message: string): void {
  port.postMessage({ failure, message } satisfies Reply);
}

port.onmessage = ({ data }) =>
  serve(data).catch((error) => fail(error instanceof OutOfMemory ? "out-of-memory" : "crash", error.message));
port.onmessageerror = () => fail("crash", "it could not read a message");
