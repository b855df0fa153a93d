// What a test finds in `plumbline`, in a page or in a worker.
import * as llm from "../../packages/llm/src/index.js";
import { loadModelInWorker } from "../../packages/llm/src/worker/index.js";
import { logitsOf } from "../../packages/llm/test/golden-logits.js";
import { answer } from "./answer.js";

const page = {
  ...llm,
  logitsOf,
  answer,
  loadModelInWorker,
  readGuide: () => import("../../apps/docs/snippets/browser/worker.js"),
  images: () => import("./decode-image.js"),
  readImageGuide: () => import("../../apps/docs/snippets/browser/images.js"),
  chatThrough: () => import("./chat-through.js"),
};

declare global {
  var plumbline: typeof page;
}
globalThis.plumbline = page;
