// Gemma 4's chat format, for Ollama's files, which have no template.

const MACROS = [
  "{% macro value(x) %}",
  '{% if x is string %}<|"|>{{ x }}<|"|>',
  "{% elif x is mapping %}{{ '{' }}{% for key, item in x | dictsort %}{{ key }}:{{ value(item) }}{{ '' if loop.last else ',' }}{% endfor %}{{ '}' }}",
  "{% elif x is sequence %}[{% for item in x %}{{ value(item) }}{{ '' if loop.last else ',' }}{% endfor %}]",
  "{% else %}{{ x | tojson }}{% endif %}",
  "{% endmacro %}",

  // The model knows these keywords of a schema, with types in capitals.
  "{% macro schema(x) %}{{ '{' }}",
  "{% for key, item in x | dictsort if item and key in ['anyOf', 'description', 'enum', 'items', 'nullable', 'properties', 'required', 'type'] %}{{ key }}:",
  "{% if key == 'type' %}{{ value(item | upper if item is string else item | map('upper') | list) }}",
  "{% elif key == 'anyOf' %}[{% for own in item %}{{ schema(own if own is mapping else {}) }}{{ '' if loop.last else ',' }}{% endfor %}]",
  "{% elif key == 'items' and item is mapping %}{{ schema(item) }}",
  "{% elif key == 'properties' %}{{ '{' }}{% for name, own in item | dictsort %}{{ name }}:{{ schema(own if own is mapping else {}) }}{{ '' if loop.last else ',' }}{% endfor %}{{ '}' }}",
  "{% else %}{{ value(item) }}{% endif %}{{ '' if loop.last else ',' }}",
  "{% endfor %}{{ '}' }}{% endmacro %}",
];

const OPENING = [
  "{{ bos_token }}{% set system = messages[0].role in ['system', 'developer'] %}",
  "{% if system or tools or enable_thinking %}{{ '<|turn>system\\n' }}{{ '<|think|>\\n' if enable_thinking else '' }}",
  "{{ messages[0].content | trim if system else '' }}",
  "{% for tool in tools or [] %}{% set own = tool.function %}",
  "<|tool>declaration:{{ own.name }}{{ '{' }}description:{{ value(own.description or '') }}",
  "{% if own.parameters %},parameters:{{ schema(own.parameters) }}{% endif %}{{ '}' }}<tool|>",
  "{% endfor %}{{ '<turn|>\\n' }}{% endif %}",
];

/** A model's turn stays open through its calls and their results. Only its last turn keeps its reasoning. */
const TURNS = [
  "{% set chat = namespace(open=false, asked=0, calls=[]) %}",
  "{% for turn in messages %}{% if turn.role == 'user' %}{% set chat.asked = loop.index0 %}{% endif %}{% endfor %}",
  "{% for turn in messages %}{% if loop.first and system %}",
  "{% elif turn.role == 'tool' %}{% set call = chat.calls | selectattr('id', 'equalto', turn.tool_call_id) | list %}",
  "<|tool_response>response:{{ call[0].function.name if call else turn.name or 'unknown' }}{{ value({'value': turn.content}) }}<tool_response|>",
  "{% elif turn.role == 'assistant' %}{{ '' if chat.open else '<|turn>model\\n' }}",
  "{% set chat.calls = turn.tool_calls or [] %}{% set chat.open = chat.calls | length > 0 %}",
  "{% if turn.reasoning_content and chat.open and loop.index0 > chat.asked %}{{ '<|channel>thought\\n' + turn.reasoning_content + '\\n<channel|>' }}{% endif %}",
  "{{ (turn.content or '') | trim }}",
  "{% for call in chat.calls %}<|tool_call>call:{{ call.function.name }}{{ value(call.function.arguments) }}<tool_call|>{% endfor %}",
  "{{ '<turn|>\\n' if not chat.open else '<|tool_response>' if loop.last else '' }}",
  "{% else %}{{ '<turn|>\\n' if chat.open else '' }}{% set chat.open = false %}",
  "{{ '<|turn>' + turn.role + '\\n' + turn.content | trim + '<turn|>\\n' }}{% endif %}{% endfor %}",
];

/** When they are not to think, the larger models start each answer with an empty thought. */
export function turnsTemplate(hasEmptyThought: boolean): string {
  const thought = hasEmptyThought ? "{{ '' if enable_thinking else '<|channel>thought\\n<channel|>' }}" : "";
  const answer = `{% if add_generation_prompt and not chat.open %}{{ '<|turn>model\\n' }}${thought}{% endif %}`;
  return [...MACROS, ...OPENING, ...TURNS, answer].join("");
}
