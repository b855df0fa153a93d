/** Small templates that have each family's habits, and the same two calls as a model of the family would write them. */
export interface Family {
  readonly template: string;
  readonly answer: string;
  /** How many of the two calls its syntax has room for. */
  readonly calls?: number;
}

export const WEATHER = {
  name: "weather",
  description: "The forecast.",
  parameters: {
    type: "object",
    properties: {
      city: { type: "string" },
      days: { type: "integer", minimum: 1 },
      hourly: { type: "boolean" },
      note: { anyOf: [{ type: "string" }, { type: "null" }] },
      tags: { type: "array", items: { type: "string" } },
    },
    required: ["city"],
  },
};
export const TOOLS = [WEATHER, { name: "clock" }];

export const ARGUMENTS = { city: '12 "Zü}rich"\n(\\)', days: 3, hourly: true, note: null, tags: ["True", "]"] };
const json = JSON.stringify(ARGUMENTS);
const [first, second] = [`{"name": "weather", "arguments": ${json}}`, '{"name": "clock", "arguments": {}}'];

const tools = "{% if tools %}{{ tools | tojson }}{% endif %}";
const turns = (extra = ""): string => `{% for m in messages %}[{{ m.role }}]{{ m.content }}${extra}{% endfor %}`;
const eachCall = (body: string): string => turns(`{% for c in m.tool_calls or [] %}${body}{% endfor %}`);
const nineLetters = "{% if c.id | length != 9 %}{{ raise_exception('bad id') }}{% endif %}";

export const FAMILIES: Readonly<Record<string, Family>> = {
  "Qwen2.5 and Qwen3": {
    template: tools + eachCall("<tool_call>{{ c.function | tojson }}</tool_call>"),
    answer: `<tool_call>\n${first}\n</tool_call>\n<tool_call>\n${second}\n</tool_call>`,
  },
  SmolLM3: {
    template: `{% for tool in xml_tools or [] %}{{ tool | string }}{% endfor %} Use <tool_call>.${turns()}`,
    answer: `<tool_call>${first}</tool_call>\n<tool_call>${second}</tool_call>`,
  },
  "Qwen3.5 and Nemotron 3": {
    template:
      tools +
      eachCall(
        "<function={{ c.function.name }}>{% for k, v in c.function.arguments | items %}<parameter={{ k }}>{{ v }}{% endfor %}",
      ),
    answer: [
      "<tool_call>\n<function=weather>",
      `<parameter=city>\n${ARGUMENTS.city}\n</parameter>`,
      "<parameter=days>\n3\n</parameter>",
      "<parameter=hourly>\nTrue\n</parameter>",
      "<parameter=note>\nNone\n</parameter>",
      '<parameter=tags>\n["True", "]"]\n</parameter>',
      "</function>\n</tool_call>",
      "<tool_call>\n<function=clock>\n</function>\n</tool_call>",
    ].join("\n"),
  },
  "Nemotron Nano 2": {
    template: tools + eachCall("<TOOLCALL>{{ c.function | tojson }}"),
    answer: `<TOOLCALL>[${first}, ${second}]</TOOLCALL>`,
  },
  "Llama 3": {
    template: `<|start_header_id|>ipython${tools}${eachCall("{{ c.function | tojson }}")}`,
    answer: `{"name": "weather", "parameters": ${json}}`,
    calls: 1,
  },
  "Mistral Nemo": {
    template: tools + eachCall(`${nineLetters}[TOOL_CALLS]{{ c.function | tojson }}`),
    answer: `[TOOL_CALLS] [${first}, ${second}]`,
  },
  "Mistral Small": {
    template:
      tools + eachCall(`${nineLetters}[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}`),
    answer: `[TOOL_CALLS]weather[CALL_ID]a1B2c3D4e[ARGS]${json}[TOOL_CALLS]clock[ARGS]{}`,
  },
  "Phi-4-mini": {
    template: turns("{% if m.tools %}{{ '<|tool|>' + m.tools }}{% endif %}"),
    answer: `<|tool_call|>[${first}, ${second}]<|/tool_call|>`,
  },
  LFM2: {
    template: `<|tool_list_start|>${tools}${turns()}`,
    answer: `<|tool_call_start|>[weather(city=${JSON.stringify(ARGUMENTS.city)}, days=3, hourly=True, note=None, tags=["True", "]"]), clock()]<|tool_call_end|>`,
  },
};
