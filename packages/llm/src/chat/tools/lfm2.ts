import { optional, separated } from "../../grammar/worker/terms.js";
import { copyValue, PYTHON_WORDS, spacedJson } from "./json.js";
import type { ToolSyntax } from "./syntax.js";

const [OPEN, CLOSE] = ["<|tool_call_start|>", "<|tool_call_end|>"];
const COMMA = [",", optional(" ")];

/** LFM2: `<|tool_call_start|>[f(x=1), g(y="a")]<|tool_call_end|>`. */
export const lfm2: ToolSyntax = {
  recognizes: (template) => [OPEN, "<|tool_list_start|>", "List of tools: ["].some((sign) => template.includes(sign)),
  markers: [OPEN, CLOSE],
  openings: () => [OPEN],
  python: true,
  call: ({ name }, values) => [
    `${name}(`,
    values.properties((key, value) => [`${key}=`, values.json(value)], COMMA),
    ")",
  ],
  calls: (call, most) => [`${OPEN}[`, separated(call, COMMA, 1, most), `]${CLOSE}`],

  *read(input, start) {
    const [name] = /[\w.-]+$/.exec(yield* input.through("(")) as RegExpExecArray;
    const write = start(name);
    write("{");
    for (let comma = ""; (yield* input.peek()) !== ")"; comma = ", ") {
      const key = (yield* input.through("=")).replace(/^, ?/, "");
      write(`${comma}${JSON.stringify(key)}: `);
      yield* copyValue(input, write);
    }
    write("}");
  },

  write(calls) {
    const written = calls.map((call) => {
      const pairs = Object.entries(call.arguments).map(([key, value]) => `${key}=${spacedJson(value, PYTHON_WORDS)}`);
      return `${call.name}(${pairs.join(", ")})`;
    });
    return `${OPEN}[${written.join(", ")}]${CLOSE}`;
  },
};
