import { createReadStream } from "node:fs";
import type { ChatOptions } from "@plumbline/llm";
import { type Command, InvalidArgumentError } from "commander";
import { readText } from "./input.js";

/** As flags, `chatTemplate` is a file's path. */
export type TemplateFlags = Pick<ChatOptions, "chatTemplate" | "templateVariables" | "thinking">;

function jsonObject(text: string): object {
  try {
    const value: unknown = JSON.parse(text);
    if (typeof value === "object" && value !== null && !Array.isArray(value)) return value;
  } catch {
    // Refused below, like JSON of another kind.
  }
  throw new InvalidArgumentError("Expected a JSON object.");
}

export function withTemplateFlags(command: Command): Command {
  return command
    .option("--thinking", "let a reasoning model think before it answers (default: as its template says)")
    .option("--no-thinking", "make it answer at once")
    .option("--chat-template <file>", "a Jinja template to use in place of the model's")
    .option("--template-variables <json>", "more variables for the template, as a JSON object", jsonObject);
}

export async function templateOptionsOf({
  chatTemplate: path,
  templateVariables,
  thinking,
}: TemplateFlags): Promise<TemplateFlags> {
  const chatTemplate = path === undefined ? undefined : await readText(createReadStream(path), "the chat template");
  return { chatTemplate, templateVariables, thinking };
}
