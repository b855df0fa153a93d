import { BOOLEAN, ofType, oneOf, type Rule } from "../base/checks.js";
import { GENERATE_RULES, type GenerateOptions } from "../generation/options.js";
import type { TemplateOptions } from "./prompt.js";
import { TOOL_RULES, type ToolOptions } from "./tools/tool.js";

export interface ChatOptions<Output = unknown> extends GenerateOptions<Output>, TemplateOptions, ToolOptions {
  /** What happens to a chat that outgrows the context. By default an error. */
  readonly overflow?: "error" | "drop-oldest";
}

export const CHAT_RULES: Record<keyof ChatOptions, Rule> = {
  ...GENERATE_RULES,
  ...TOOL_RULES,
  chatTemplate: ofType("string"),
  templateVariables: ofType("object"),
  allowControlTokens: BOOLEAN,
  thinking: BOOLEAN,
  overflow: oneOf("error", "drop-oldest"),
};
