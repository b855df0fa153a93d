import { spacedJson } from "./json.js";
import { listedCalls } from "./listed.js";
import type { ToolSyntax } from "./syntax.js";

/** Phi-4-mini: `<|tool_call|>[{"name": "f", "arguments": {"x": 1}}]<|/tool_call|>`. */
export const phi: ToolSyntax = {
  ...listedCalls("<|tool_call|>", "<|/tool_call|>"),
  recognizes: (template) => template.includes("<|tool|>"),

  /** Its template finds the tools, as text, in the system message; and it would print a result as a list of tools. */
  adapt(input, template) {
    const knowsResults = template.includes("<|tool_response|>");
    const messages = input.messages.map((each) =>
      each.role === "tool" && !knowsResults ? { ...each, role: "tool_response" } : each,
    );
    if (!input.tools) return { ...input, messages };
    const [system, ...rest] = messages[0].role === "system" ? messages : [{ role: "system", content: "" }, ...messages];
    return {
      ...input,
      messages: [{ ...system, tools: spacedJson(input.tools.map((tool) => tool.function)) }, ...rest],
    };
  },
};
