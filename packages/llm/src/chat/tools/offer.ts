import { LlmError } from "../../base/errors.js";
import type { TemplateMessage } from "../messages.js";
import type { TemplateInput, ToolSyntax } from "./syntax.js";
import type { OfferedTool } from "./tool.js";

/** Tools as transformers passes them to a template. */
export function templateTools(tools: readonly OfferedTool[]): TemplateInput["tools"] {
  if (tools.length === 0) return null;
  return tools.map(({ name, description = "", parameters }) => ({
    type: "function",
    function: { name, description, parameters },
  }));
}

export function noToolSupport(): LlmError {
  const fix = "use a model that was trained to call tools, or pass a `chatTemplate` (--chat-template) that has them.";
  return new LlmError(
    "no-tool-support",
    "The chat template has no place for tools or calls, in any known syntax.",
    fix,
  );
}

/** Puts tools and earlier calls where this template will print them. Control tokens must have been hidden by now. */
export function fitToTemplate(input: TemplateInput, template: string, syntax: ToolSyntax | undefined): TemplateInput {
  function withCallsInContent({ tool_calls: calls, ...message }: TemplateMessage): TemplateMessage {
    if (!calls) return message;
    if (!syntax?.write) throw noToolSupport();
    return { ...message, content: message.content + syntax.write(calls.map((call) => call.function)) };
  }
  const fitted = template.includes("tool_calls")
    ? input
    : { ...input, messages: input.messages.map(withCallsInContent) };
  return syntax?.adapt?.(fitted, template) ?? fitted;
}
