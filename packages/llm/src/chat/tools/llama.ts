import { choice, optional, SPACE } from "../../grammar/worker/terms.js";
import { readJsonCall } from "./json.js";
import type { ToolSyntax } from "./syntax.js";

/** Nothing marks a call, so it is known by the name of a tool. */
function openingsOf(name: string): string[] {
  const starts = ["{", '{"type": "function", '].map((start) => `${start}"name": "${name}", "parameters":`);
  return starts.flatMap((start) => [start, start.replaceAll(" ", "")]);
}

/** Llama 3.1 to 3.3: the whole answer is `{"name": "f", "parameters": {"x": 1}}`. Its template takes one call a turn. */
export const llama: ToolSyntax = {
  recognizes: (template) => template.includes("<|start_header_id|>") && template.includes("ipython"),
  markers: [],
  openings: (tools) => tools.flatMap(({ name }) => openingsOf(name)),
  onlyAtStart: true,
  call: ({ name }, values) => [choice(...openingsOf(name)), optional(" "), values.jsonObject(), SPACE, "}"],
  calls: (call) => call,
  read: readJsonCall,
};
