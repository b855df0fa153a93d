import { library } from "../../tsup.base.js";

export default library([
  "src/index.ts",
  "src/ai-sdk/index.ts",
  "src/ai-sdk/chat-transport.ts",
  "src/worker/index.ts",
  "src/compare/index.ts",
  "src/quantize/index.ts",
  "src/platform/node.ts",
  "src/platform/browser.ts",
]);
