import { type JsonSchema, listedValues, namedTypes, resolve, typeOf } from "../../grammar/json-schema.js";
import { SPACE, separated } from "../../grammar/worker/terms.js";
import type { Reader, Reading, Write } from "../reader.js";
import { copyValue } from "./json.js";
import type { ToolSyntax } from "./syntax.js";
import type { OfferedTool } from "./tool.js";

const [OPEN, CLOSE] = ["<tool_call>", "</tool_call>"];
const END_OF_VALUE = "\n</parameter>";

/** Only the schema tells the text `1` from the number. A parameter that can be other things too is written as JSON. */
function notationOf({ parameters }: OfferedTool, name: string): "text" | "text-or-null" | "json" {
  const types = new Set<string>();
  const schemas = new Set<JsonSchema>([parameters.properties?.[name] ?? true]);
  for (const schema of schemas) {
    if (typeof schema === "boolean") return "json";
    const own = listedValues(schema)?.map(typeOf) ?? namedTypes(schema);
    const inner = schema.$ref ? [resolve(schema.$ref, parameters)] : (schema.anyOf ?? schema.oneOf ?? [true]);
    if (own) for (const type of own) types.add(type);
    else for (const branch of inner) schemas.add(branch);
  }
  const isNullable = types.delete("null");
  if (types.size !== 1 || !types.has("string")) return "json";
  return isNullable ? "text-or-null" : "text";
}

function* copyText(input: Reader, write: Write): Reading {
  write('"');
  yield* input.copyUntil([END_OF_VALUE], (text) => write(JSON.stringify(text).slice(1, -1)));
  write('"');
}

/**
 * Qwen3.5 and Nemotron 3: `<tool_call><function=f><parameter=x>1</parameter></function></tool_call>` for each call,
 * with every tag and value on a line of its own.
 */
export const xml: ToolSyntax = {
  recognizes: (template) => template.includes("<function=") && template.includes("<parameter="),
  markers: [OPEN, CLOSE],
  openings: () => [OPEN],
  python: true,
  call: (tool, values) => [
    `<function=${tool.name}>\n`,
    values.properties((name, value) => {
      const written = notationOf(tool, name) === "json" ? values.json(value) : values.bare(value, END_OF_VALUE);
      return [`<parameter=${name}>\n`, written, `${END_OF_VALUE}\n`];
    }, ""),
    "</function>",
  ],
  calls: (call, most) => separated([OPEN, SPACE, call, SPACE, CLOSE], SPACE, 1, most),

  *read(input, start, tools) {
    yield* input.through("<function=");
    const called = yield* input.through(">");
    const tool = tools.find(({ name }) => name === called) as OfferedTool;
    const write = start(called);
    write("{");
    for (let comma = ""; yield* input.startsWith(["<parameter="], { trim: true }); comma = ", ") {
      yield* input.through("=");
      const name = yield* input.through(">\n");
      const notation = notationOf(tool, name);
      write(`${comma}${JSON.stringify(name)}: `);
      const nulls = notation === "text-or-null" ? ["null", "None"].map((word) => word + END_OF_VALUE) : [];
      const isText = notation !== "json" && !(yield* input.startsWith(nulls));
      yield* isText ? copyText(input, write) : copyValue(input, write);
      yield* input.through(END_OF_VALUE);
    }
    yield* input.through("</function>");
    write("}");
  },
};
