import type { JsonSchema } from "../grammar/json-schema.js";
import type { Reasoning } from "./reasoning.js";
import { SYNTAXES } from "./tools/syntaxes.js";
import type { Calling } from "./tools/tool.js";

/** What an answer may hold, as plain data. The grammar that constrains it and the parser that reads it follow from it. */
export interface ReplyShape {
  readonly reasoning?: Reasoning;
  readonly schema?: JsonSchema;
  readonly calling?: Calling;
}

/** Whether calls can only open the answer, and cannot follow text. */
export function callsComeFirst({ schema, calling }: ReplyShape): boolean {
  return schema !== undefined || (calling !== undefined && SYNTAXES[calling.syntax].onlyAtStart === true);
}
