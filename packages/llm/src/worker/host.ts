import { createBirpc } from "birpc";
import type { Generation } from "../generation/result.js";
import { loadModel } from "../runtime/load.js";
import type { Model } from "../runtime/model.js";
import { MEMBERS, type Members } from "./members.js";
import { type Call, type PageSide, seal, type WorkerSide } from "./wire.js";

const VALUES = Object.entries(MEMBERS).flatMap(([name, kind]) => (kind === "value" ? (name as keyof Model) : []));

/** The worker's end: loads one model, and runs the page's calls on it. */
export function hostModel(
  port: Pick<MessagePort, "onmessage" | "postMessage">,
  setBase: (url: string) => void,
): Pick<PageSide, "piece" | "lacksCode"> {
  const calls = new Map<number, { readonly controller: AbortController; stream?: Generation }>();
  let model: Model;

  const own: Pick<Members, "load" | "prepare" | "destroyDevice"> = {
    async load(source, options) {
      model = await loadModel(source, options);
    },
    prepare: async (...args) => (await model.prepare(...args)).tokens,
    destroyDevice: async () => model.executor.gpuContext?.device.destroy(),
  };

  function argumentsOf({ args, live }: Call, signal: AbortSignal): unknown[] {
    for (const { at, key, listener } of live) {
      const value = listener === undefined ? signal : (...heard: unknown[]) => void page.tell.asEvent(listener, heard);
      Object.assign(args[at] as object, { [key]: value });
    }
    return args;
  }

  const side: WorkerSide = {
    async start(id, call) {
      const controller = new AbortController();
      if (call.aborted) controller.abort();
      setBase(call.base);
      const target = (call.name in own ? own : model) as Record<string, (...args: unknown[]) => unknown>;
      const outcome = target[call.name](...argumentsOf(call, controller.signal));
      const isStream = MEMBERS[call.name] !== "promise";
      calls.set(id, { controller, ...(isStream && { stream: outcome as Generation }) });
      return isStream ? undefined : outcome;
    },
    next: async (id) => (await calls.get(id)?.stream?.next()) ?? { done: true, value: undefined },
    abort: (id) => calls.get(id)?.controller.abort(),
    async end(id) {
      const stream = calls.get(id)?.stream;
      calls.delete(id);
      await stream?.return();
      return stream?.result;
    },
  };

  const page = createBirpc<PageSide, WorkerSide>(side, {
    post: (message) => port.postMessage(seal(message, Object.fromEntries(VALUES.map((name) => [name, model?.[name]])))),
    timeout: -1,
    // A result that cannot be sent fails its call, which would otherwise wait for ever.
    onGeneralError: () => true,
    on(receive) {
      port.onmessage = ({ data }) => receive(data);
    },
  });
  return page;
}
