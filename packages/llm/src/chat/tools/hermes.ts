import { SPACE, separated } from "../../grammar/worker/terms.js";
import { jsonCall, readJsonCall, spacedJson } from "./json.js";
import type { ToolSyntax } from "./syntax.js";

const [OPEN, CLOSE] = ["<tool_call>", "</tool_call>"];

/** Qwen2.5, Qwen3 and SmolLM3: `<tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>` for each call. */
export const hermes: ToolSyntax = {
  recognizes: (template) => template.includes(OPEN),
  markers: [OPEN, CLOSE],
  openings: () => [OPEN],
  call: jsonCall,
  calls: (call, most) => separated([OPEN, SPACE, call, SPACE, CLOSE], SPACE, 1, most),
  read: readJsonCall,
  write: (calls) => calls.map((call) => `${OPEN}\n${spacedJson(call)}\n${CLOSE}`).join("\n"),
  // SmolLM3's template has its own name for tools that are to be called this way.
  adapt: (input) => ({ xml_tools: input.tools?.map((tool) => spacedJson(tool.function)) ?? null, ...input }),
};
