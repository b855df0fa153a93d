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

export const ARGUMENTS = { city: '12 "Zü}rich" <b>\n(\\)', days: 3, hourly: true, note: null, tags: ["True", "]"] };
const json = JSON.stringify(ARGUMENTS);
const [first, second] = [`{"name": "weather", "arguments": ${json}}`, '{"name": "clock", "arguments": {}}'];
const { city } = ARGUMENTS;

const tools = "{% if tools %}{{ tools | tojson }}{% endif %}";
export const turns = (extra = ""): string => `{% for m in messages %}[{{ m.role }}]{{ m.content }}${extra}{% endfor %}`;

/** Prints each call, whose parts are `name` and `given`, and `open` and `close` around all those of a turn. */
export function calling(call: string, open = "", close = ""): string {
  const parts = "{% set name, given = c.function.name, c.function.arguments %}";
  const around = (when: string, text: string) => `{{ ${JSON.stringify(text)} if loop.${when} }}`;
  return (
    tools +
    turns(`{% for c in m.tool_calls %}${parts}${around("first", open)}${call}${around("last", close)}{% endfor %}`)
  );
}

const comma = "{{ ', ' if not loop.last }}";
const listed = `{{ c.function | tojson }}${comma}`;
const each = (argument: string): string => `{% for k, v in given | items %}${argument}{% endfor %}`;
const bare = "{{ v if v is string else v | tojson }}";
const nineLetters = "{% if c.id | length != 9 %}{{ raise_exception('bad id') }}{% endif %}";

/** The first call's arguments, where a string has no quotes. */
const tagged = (write: (key: string, value: string) => string): string =>
  Object.entries(ARGUMENTS)
    .map(([key, value]) => write(key, typeof value === "string" ? value : JSON.stringify(value)))
    .join("");

export const FAMILIES: Readonly<Record<string, Family>> = {
  "Qwen2.5 and Qwen3": {
    template: calling("<tool_call>{{ c.function | tojson }}</tool_call>"),
    answer: `<tool_call>\n${first}\n</tool_call>\n<tool_call>\n{"arguments": {}, "name": "clock"}\n</tool_call>`,
  },
  SmolLM3: {
    template: `{% for tool in xml_tools %}{{ tool }}{% endfor %} Use <tool_call>{"name": …}</tool_call>.${turns()}`,
    answer: `<tool_call>${first}</tool_call>\n<tool_call>${second}</tool_call>`,
  },
  "Qwen3.5 and Nemotron 3": {
    template: calling(
      `<tool_call><function={{ name }}>\n${each("<parameter={{ k }}>\n{{ v }}\n</parameter>\n")}</function></tool_call>`,
    ),
    answer: [
      "<tool_call>\n<function=weather>",
      "<parameter=days>\n3\n</parameter>",
      `<parameter=city>\n${city}\n</parameter>`,
      "<parameter=hourly>\nTrue\n</parameter>",
      "<parameter=note>\nNone\n</parameter>",
      '<parameter=tags>\n["True", "]"]\n</parameter>',
      "</function>\n</tool_call>",
      "<tool_call>\n<function=clock>\n</function>\n</tool_call>\n",
    ].join("\n"),
  },
  "Nemotron Nano 2": {
    template: calling(listed, "<TOOLCALL>[", "]</TOOLCALL>"),
    answer: `<TOOLCALL>[${first}, ${second}]</TOOLCALL>`,
  },
  "Llama 3": {
    template: calling("{{ {'name': name, 'parameters': given} | tojson }}"),
    answer: `{"name": "weather", "parameters": ${json}}`,
    calls: 1,
  },
  "Mistral Nemo": {
    template: calling(nineLetters + listed, "[TOOL_CALLS][", "]"),
    answer: `[TOOL_CALLS] [${first.slice(0, -1)}, "id": "a1B2c4D5e"}, {"id": "f6G7h8I9j", ${second.slice(1)}]`,
  },
  "Mistral Small": {
    template: calling(`${nineLetters}[TOOL_CALLS]{{ name }}[ARGS]{{ given | tojson }}`),
    answer: `[TOOL_CALLS]weather[CALL_ID]a1B2c4D5e[ARGS]${json}[TOOL_CALLS]clock[ARGS]{}`,
  },
  "Phi-4-mini": {
    template: turns("{% if m.tools %}{{ '<|tool|>' + m.tools }}{% endif %}"),
    answer: `<|tool_call|>[${first}, ${second}]<|/tool_call|>`,
  },
  LFM2: {
    template: `<|tool_list_start|>${tools}${turns()}`,
    answer: `<|tool_call_start|>[weather(city=${JSON.stringify(city)}, days=3, hourly=True, note=None, tags=["True", "]"]), clock()]<|tool_call_end|>`,
  },
  "LFM2.5": {
    template: calling(
      `{{ name }}(${each(`{{ k }}={{ '%r' % (v,) }}${comma}`)})${comma}`,
      "<|tool_call_start|>[",
      "]<|tool_call_end|>",
    ),
    answer: `<|tool_call_start|>[weather(city='${city}', days=3, hourly=True, note=None, tags=['True', ']']), clock()]<|tool_call_end|>`,
  },
  "Gemma 4": {
    template: calling(
      `<|tool_call>call:{{ name }}{{ given | tojson(separators=(',', ':')) | replace('"', '<|"|>') }}<tool_call|>`,
    ),
    answer: `<|tool_call>call:weather{city:<|"|>${city}<|"|>,days:3,hourly:true,note:None,tags:[<|"|>True<|"|>,<|"|>]<|"|>]}<tool_call|><|tool_call>call:clock{}<tool_call|>`,
  },
  FunctionGemma: {
    template: calling(
      `<start_function_call>call:{{ name }}{{ given | tojson(separators=(',', ':')) | replace('"', '<escape>') }}<end_function_call>`,
    ),
    answer: `<start_function_call>call:weather{city:<escape>${city}<escape>,days:3,hourly:true,note:None,tags:[<escape>True<escape>,<escape>]<escape>]}<end_function_call><start_function_call>call:clock{}<end_function_call><start_function_response>`,
  },
  Muse: {
    template: calling(
      ` to={{ name }}<|message|><atem:function_calls>\n<atem:invoke name="{{ name }}">${each(`<atem:parameter name="{{ k }}">${bare}</atem:parameter>`)}</atem:invoke></atem:function_calls>`,
    ),
    answer: [
      ' to=weather<|message|><atem:function_calls>\n<atem:invoke name="weather">\n',
      tagged((key, value) => `<atem:parameter name="${key}">${value}</atem:parameter>\n`),
      "</atem:invoke>\n</atem:function_calls><|eom|><|start|>assistant",
      ' to=clock<|message|><atem:function_calls>\n<atem:invoke name="clock">\n</atem:invoke>\n</atem:function_calls>',
    ].join(""),
  },
  "Llama 4": {
    template: calling(`{{ name }}(${each(`{{ k }}={{ v | tojson }}${comma}`)})${comma}`, "[", "]"),
    answer: `[weather(city=${JSON.stringify(city)}, days=3, hourly=True, note=None, tags=["True", "]"]), clock()]`,
  },
  "gpt-oss": {
    template: calling(" to=functions.{{ name }}<|channel|>commentary json<|message|>{{ given | tojson }}<|call|>"),
    answer: `<|channel|>commentary to=functions.weather <|constrain|>json<|message|>${json}`,
    calls: 1,
  },
  GLM: {
    template: calling(
      `<tool_call>{{ name }}${each(`<arg_key>{{ k }}</arg_key><arg_value>${bare}</arg_value>`)}</tool_call>`,
    ),
    answer: `<tool_call>weather${tagged((key, value) => `<arg_key>${key}</arg_key><arg_value>${value}</arg_value>`)}</tool_call><tool_call>clock</tool_call>`,
  },
  "DeepSeek-R1": {
    template: calling(
      "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ name + '\\n```json\\n' + given }}\n```<｜tool▁call▁end｜>",
      "<｜tool▁calls▁begin｜>",
    ).replace(tools, ""),
    answer: `<｜tool▁calls▁begin｜>${[`weather\n\`\`\`json\n${json}`, "clock\n```json\n{}"].map((call) => `<｜tool▁call▁begin｜>function<｜tool▁sep｜>${call}\n\`\`\`<｜tool▁call▁end｜>`).join("\n")}<｜tool▁calls▁end｜>`,
  },
  "DeepSeek-V3.2": {
    template: calling(
      `<｜DSML｜invoke name="{{ name }}">${each(`<｜DSML｜parameter name="{{ k }}" string="{{ v is string | lower }}">${bare}</｜DSML｜parameter>`)}</｜DSML｜invoke>`,
      "<｜DSML｜function_calls>",
      "</｜DSML｜function_calls>",
    ),
    answer: `<｜DSML｜function_calls>\n<｜DSML｜invoke name="weather">\n${tagged((key, value) => `<｜DSML｜parameter name="${key}" string="${key === "city"}">${value}</｜DSML｜parameter>\n`)}</｜DSML｜invoke>\n<｜DSML｜invoke name="clock">\n</｜DSML｜invoke>\n</｜DSML｜function_calls>`,
  },
  "a model with no tools": { template: turns(), answer: first, calls: 1 },
};
