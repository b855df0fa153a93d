// gpt-oss's chat format, for Ollama's files, which have no template.

/** Tools are declared in TypeScript. */
const MACROS = [
  "{% macro typed(x) %}",
  "{% if x is not mapping %}any",
  "{% elif x.enum %}{% for item in x.enum %}{{ item | tojson }}{{ '' if loop.last else ' | ' }}{% endfor %}",
  "{% elif x.oneOf or x.anyOf %}{% for item in x.oneOf or x.anyOf %}{{ typed(item) }}{{ '' if loop.last else ' | ' }}{% endfor %}",
  "{% elif x.type == 'array' %}{{ typed(x['items']) }}[]",
  "{% elif x.properties %}{{ '{\\n' }}{% for name, own in x.properties.items() %}",
  "{{ '// ' + own.description + '\\n' if own.description else '' }}{{ name }}{{ '' if name in (x.required or []) else '?' }}: {{ typed(own) }}",
  "{{ ', // default: ' + (own.default if own.enum and own.default is string else own.default | tojson) if own.default is defined else '' }}{{ ',\\n' }}",
  "{% endfor %}{{ '}' }}",
  "{% elif x.type is string %}{{ x.type | replace('integer', 'number') }}",
  "{% else %}{{ (x.type or ['any']) | join(' | ') }}{% endif %}",
  "{% endmacro %}",
];

const OPENING = [
  "{{ '<|start|>system<|message|>' + (model_identity or 'You are ChatGPT, a large language model trained by OpenAI.') }}",
  "{{ '\\nKnowledge cutoff: 2024-06\\nCurrent date: ' + strftime_now('%Y-%m-%d') + '\\n\\nReasoning: ' + (reasoning_effort or 'medium') }}",
  "{{ '\\n\\n# Valid channels: analysis, commentary, final. Channel must be included for every message.' }}",
  `{{ "\\nCalls to these tools must go to the commentary channel: 'functions'." if tools else '' }}<|end|>`,
  "{% set system = messages[0].role in ['system', 'developer'] %}{% if system or tools %}<|start|>developer<|message|>",
  "{{ '# Instructions\\n\\n' + messages[0].content + '\\n\\n' if system else '' }}",
  "{% if tools %}{{ '# Tools\\n\\n## functions\\n\\nnamespace functions {\\n\\n' }}{% for tool in tools %}{% set own = tool.function %}",
  "{{ '// ' + (own.description or '') + '\\ntype ' + own.name }} = (",
  "{% if own.parameters and own.parameters.properties %}_: {{ typed(own.parameters) }}{% endif %}{{ ') => any;\\n\\n' }}",
  "{% endfor %}{{ '}' }} // namespace functions{% endif %}<|end|>{% endif %}",
];

/** A message has one call. Reasoning is kept only since the last answer. */
const MESSAGES = [
  "{% set chat = namespace(answered=-1, called='') %}",
  "{% for turn in messages %}{% if turn.role == 'assistant' and not turn.tool_calls %}{% set chat.answered = loop.index0 %}{% endif %}{% endfor %}",
  "{% for turn in messages %}{% if loop.first and system %}",
  "{% elif turn.role == 'tool' %}",
  "<|start|>functions.{{ chat.called }} to=assistant<|channel|>commentary<|message|>{{ turn.content | tojson }}<|end|>",
  "{% elif turn.tool_calls %}{% set chat.called = turn.tool_calls[0].function.name %}{% set thought = turn.thinking or turn.content %}",
  "{% if thought and loop.index0 > chat.answered %}<|start|>assistant<|channel|>analysis<|message|>{{ thought }}<|end|>{% endif %}",
  "{% set call = turn.tool_calls[0] %}<|start|>assistant to=functions.{{ call.function.name }}<|channel|>commentary json<|message|>{{ call.function.arguments | tojson }}<|call|>",
  "{% elif turn.role == 'assistant' %}{% set ends = loop.last and not add_generation_prompt %}",
  "{% if ends and turn.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ turn.thinking }}<|end|>{% endif %}",
  "<|start|>assistant<|channel|>final<|message|>{{ turn.content }}{{ '<|return|>' if ends else '<|end|>' }}",
  "{% else %}<|start|>{{ 'user' if turn.role == 'user' else 'developer' }}<|message|>{{ turn.content }}<|end|>{% endif %}{% endfor %}",
  "{% if add_generation_prompt %}<|start|>assistant{% endif %}",
];

export const HARMONY_TEMPLATE = [...MACROS, ...OPENING, ...MESSAGES].join("");
