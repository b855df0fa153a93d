import type { Notation, Parameters } from "../../grammar/terms.js";
import type { CallSyntax, Pattern } from "./syntax.js";

const member = (key: string, value: Pattern): Pattern => `"${key}"~:~ ${value}`;
const object = (...members: Pattern[]): Pattern => `{~${members.join("~,~ ")}~}`;

const [NAME, ARGUMENTS, ID] = [member("name", '"$name"'), member("arguments", "$arguments"), member("id", '"$id"')];
const PARAMETERS = member("parameters", "$arguments");
const JSON_CALLS = [object(NAME, ARGUMENTS), object(ARGUMENTS, NAME)];
const COHERE_NAME = member("tool_name", '"$name"');
const PYTHON_CALL: Notation = { python: true, parameters: { open: "(", afterKey: "=", separator: ",", close: ")" } };

/** Each call between two tags of its own. */
function each(open: string, calls: readonly Pattern[], close: string, notation?: Notation): CallSyntax {
  return { call: calls.map((call) => `${open}~\n${call}~\n${close}`), separator: "~\n", notation };
}

/** All the calls as one JSON list. */
function listed(open: Pattern, close: Pattern, call: readonly Pattern[] = JSON_CALLS): CallSyntax {
  return { open: [`${open}~[~`], call, separator: "~,~ ", close: [`~]${close}`] };
}

/** Each argument between tags, and a string with no quotes. */
function tagged(
  beforeKey: string,
  afterKey: string,
  afterValue: string,
  close: string,
  more?: Partial<Parameters>,
): Notation {
  return { python: true, parameters: { beforeKey, afterKey, afterKeyOfString: afterKey, afterValue, close, ...more } };
}

function functions(tag: string, gap: string): CallSyntax {
  const notation = tagged("<parameter=", `>${gap}`, `${gap}</parameter>`, "</function>");
  return each(`<${tag}>`, ["<function=$name>~\n$arguments"], `</${tag}>`, notation);
}

function invocations(block: string, prefix: string, more?: Partial<Parameters>): CallSyntax {
  return {
    open: [`<${block}>~\n`],
    call: [`<${prefix}invoke name="$name">~\n$arguments`],
    separator: "~\n",
    close: [`~\n</${block}>`],
    notation: tagged(`<${prefix}parameter name="`, '">', `</${prefix}parameter>`, `</${prefix}invoke>`, more),
  };
}

function dsml(block: string, prefix = "｜DSML｜"): CallSyntax {
  const typed = { afterKey: '" string="false">', afterKeyOfString: '" string="true">' };
  return invocations(prefix + block, prefix, typed);
}

function glm(gap: string): CallSyntax {
  const notation = tagged("<arg_key>", `</arg_key>${gap}<arg_value>`, "</arg_value>", "</tool_call>");
  return { call: ["<tool_call>$name~$arguments"], separator: "~", notation };
}

/** GLM's arguments within a block of calls, where every tag has a model's own affix. */
function glmBlock(tag: (name: string) => string, afterName = ""): CallSyntax {
  const [open, close] = [(name: string) => `<${tag(name)}>`, (name: string) => `</${tag(name)}>`];
  const afterKey = `${close("arg_key")}\n${open("arg_value")}`;
  return {
    open: [`${open("tool_calls")}~\n`],
    call: [`${open("tool_call")}$name${afterName}~\n$arguments`],
    separator: "~\n",
    close: [`~\n${close("tool_calls")}`],
    notation: tagged(open("arg_key"), afterKey, close("arg_value"), close("tool_call")),
  };
}

function deepSeek(call: Pattern): CallSyntax {
  return {
    open: ["<｜tool▁calls▁begin｜>~"],
    call: [`<｜tool▁call▁begin｜>${call}~<｜tool▁call▁end｜>`],
    separator: "~",
    close: ["~<｜tool▁calls▁end｜>"],
  };
}

/** The recipient comes before the channel in the template, and after it in what the model writes. */
const HARMONY_CALLS = ["commentary", "analysis"].flatMap((channel) =>
  [" json", " <|constrain|>json", "<|constrain|>json", " <|constrain|> json", " code", ""].flatMap((type) => [
    `~ to=functions.$name<|channel|>${channel}${type}<|message|>$arguments`,
    `<|channel|>${channel} to=functions.$name${type}<|message|>$arguments`,
  ]),
);

/** For a template with no place for tools: the whole answer is one call. Given room for more, a small model repeats it. */
export const PLAIN: CallSyntax = {
  open: ["", "```json\n"],
  call: [object(NAME, ARGUMENTS)],
  close: ["", "~```"],
  unmarked: true,
};

/** A template has the first of these that reads back what it writes. */
export const SYNTAXES: Readonly<Record<string, CallSyntax>> = {
  // Its marker alone announces it, unless the parts of a later syntax that took the same marker follow.
  Hermes: {
    ...each("<tool_call>", JSON_CALLS, "</tool_call>"),
    announcement: /<tool_call>(?!.{0,400}<(function=|arg_key>))/s,
  },
  "Qwen3-Coder": functions("tool_call", "\n"),
  "Seed-OSS": functions("seed:tool_call", ""),
  "MiniMax-M1": { open: ["<tool_calls>~\n"], call: JSON_CALLS, separator: "~\n", close: ["~\n</tool_calls>"] },
  "MiniMax-M2": invocations("minimax:tool_call", ""),
  "GLM-4.5": glm("\n"),
  "GLM-4.7": glm(""),
  "K2 Horizon": glmBlock((name) => `ifm|${name}`),
  Hy3: glmBlock((name) => `${name}:opensource`, "<tool_sep:opensource>"),
  "DeepSeek-R1": deepSeek("function<｜tool▁sep｜>$name\n```json~\n$arguments~\n```"),
  "DeepSeek-V3.1": deepSeek("$name<｜tool▁sep｜>~$arguments"),
  "DeepSeek-V3.2": dsml("function_calls"),
  "DeepSeek-V4": dsml("tool_calls"),
  "DeepSeek-V4.1": dsml("calls", "｜DSML｜ "),
  "Gemma 4": {
    call: ["<|tool_call>call:$name$arguments<tool_call|>"],
    separator: "~",
    close: ["", "~<|tool_response>"],
    notation: { quote: '<|"|>', python: true },
  },
  FunctionGemma: {
    call: ["<start_function_call>call:$name$arguments<end_function_call>"],
    separator: "~",
    close: ["", "~<start_function_response>"],
    notation: { quote: "<escape>", python: true },
  },
  Muse: {
    call: [
      `~ to=$name<|message|><atem:function_calls>\n<atem:invoke name="$name">~\n$arguments~\n</atem:function_calls>`,
    ],
    separator: "<|eom|><|start|>assistant",
    notation: invocations("atem:function_calls", "atem:").notation,
    unmarked: true,
  },
  Harmony: { call: HARMONY_CALLS, separator: "<|end|><|start|>assistant", close: ["", "<|call|>"], unmarked: true },
  "Llama 3": {
    open: ["", "<|python_tag|>"],
    call: [object(NAME, PARAMETERS), object(member("type", '"function"'), NAME, PARAMETERS)],
    unmarked: true,
  },
  "Mistral Nemo": listed("[TOOL_CALLS]", "", [...JSON_CALLS, object(NAME, ARGUMENTS, ID), object(ID, NAME, ARGUMENTS)]),
  "Mistral Small": {
    call: ["[TOOL_CALLS]$name[ARGS]~$arguments", "[TOOL_CALLS]$name[CALL_ID]$id[ARGS]~$arguments"],
    separator: "~",
  },
  "Nemotron Nano 2": listed("<TOOLCALL>", "~</TOOLCALL>"),
  Apriel: listed("<tool_calls>", "~</tool_calls>", [...JSON_CALLS, object(NAME, ARGUMENTS, ID)]),
  Apertus: listed("<|tools_prefix|>", "<|tools_suffix|>", [object(member("$name", "$arguments"))]),
  "Command R": {
    ...listed("", "~```", [object(COHERE_NAME, PARAMETERS)]),
    open: ["Action:\n```json~\n[~", "Action: ```json~[~"],
  },
  "Command R7B": listed("<|START_ACTION|>", "~<|END_ACTION|>", [
    object(member("tool_call_id", '"$id"'), COHERE_NAME, PARAMETERS),
  ]),
  Functionary: { call: ["<function=$name>~$arguments~</function>"], separator: "~" },
  GigaChat: { open: ["<|function_call|>~"], call: JSON_CALLS },
  "Kimi K2": {
    open: ["<|tool_calls_section_begin|>~"],
    call: ["<|tool_call_begin|>functions.$name:$id<|tool_call_argument_begin|>~$arguments~<|tool_call_end|>"],
    separator: "~",
    close: ["~<|tool_calls_section_end|>"],
  },
  Solar: {
    open: ["<|tool_calls|>"],
    call: ["<|tool_call:begin|>$id<|tool_call:name|>$name<|tool_call:args|>~$arguments~<|tool_call:end|>"],
    separator: "~",
    close: ["", "<|calls|>"],
  },
  "OLMo 3": {
    open: ["<function_calls>~"],
    call: ["$name$arguments"],
    separator: "~\n",
    close: ["~</function_calls>"],
    notation: PYTHON_CALL,
  },
  LFM2: {
    ...listed("<|tool_call_start|>", "~<|tool_call_end|>", ["$name$arguments"]),
    notation: PYTHON_CALL,
    announcement: /<\|tool_list_start\|>|List of tools: \[/,
  },
  "Llama 4": { ...listed("", "", ["$name$arguments"]), notation: PYTHON_CALL, unmarked: true },
  "Phi-4-mini": {
    ...listed("<|tool_call|>", "<|/tool_call|>"),
    announcement: /<\|tool\|>/,
    resultRole: "tool_response",
  },
  "Granite 3": { ...listed("<|tool_call|>", ""), announcement: /<\|tool_call\|> followed by a JSON list/ },
  Hammer: {
    open: ["```\n[~", "[~"],
    call: [object(NAME, ARGUMENTS)],
    separator: "~,~ ",
    close: ["~]~\n```", "~]"],
    unmarked: true,
    announcement: /\[BEGIN OF AVAILABLE_TOOLS\]/,
  },
  plain: PLAIN,
};
