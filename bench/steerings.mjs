// Ways of steering an answer, and the rate of decoding under each as a caller of `generate` or `chat` gets it.

/** Random weights refuse nearly every key, bracket and number of this. */
const RECORDS = {
  type: "array",
  minItems: 10_000,
  items: {
    type: "object",
    properties: {
      name: { type: "string", maxLength: 40 },
      age: { type: "integer", minimum: 0, maximum: 120 },
      role: { enum: ["owner", "editor", "viewer"] },
      active: { type: "boolean" },
    },
    required: ["name", "age", "role", "active"],
    additionalProperties: false,
  },
};
/** Nearly every token fits here, as it does for a model that obeys. */
const LONG_STRING = { type: "string", minLength: 100_000 };
const TOOLS = [
  {
    name: "save",
    parameters: { type: "object", properties: { people: RECORDS }, required: ["people"], additionalProperties: false },
  },
];
/** The benchmark's models have no template of their own. This one writes calls as Hermes and Qwen do. */
const chatTemplate = `{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}[{{ m.role }}]{{ m.content }}\
{% for c in m.tool_calls or [] %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}[end]{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}`;
const WARM = { temperature: 0.8 };
const TRUNCATED = { temperature: 0.7, topK: 20, topP: 0.9 };

/** Each is timed beside its `base` alone. */
export const STEERINGS = [
  { label: "a presence penalty", request: { presencePenalty: 0.5 } },
  { label: "`logitBias`", request: { logitBias: { 300: -100, 301: 1 } } },
  { label: "`logprobs: 5`", request: { logprobs: 5 } },
  { label: "`logprobs: 20`, top-k and top-p", base: TRUNCATED, request: { logprobs: 20 } },
  { label: "`logprobs: 5`, 8 streams", base: WARM, streams: 8, request: { logprobs: 5 } },
  { label: "a schema that is obeyed", request: { schema: LONG_STRING } },
  { label: "a schema that is obeyed, top-k and top-p", base: TRUNCATED, request: { schema: LONG_STRING } },
  { label: "a schema that is not", request: { schema: RECORDS } },
  { label: "a schema that is not, temperature 0.8", base: WARM, request: { schema: RECORDS } },
  { label: "a schema that is not, top-k and top-p", base: TRUNCATED, request: { schema: RECORDS } },
  { label: "a schema that is not, 8 streams", base: WARM, streams: 8, request: { schema: RECORDS } },
  { label: "tools on offer", request: { tools: TOOLS, chatTemplate } },
  { label: "a tool that must be called", request: { tools: TOOLS, chatTemplate, toolChoice: "required" } },
];

/** Tokens a second over all streams, from when each has its first. */
async function steeredRate(model, { generate, request, tools, streams = 1 }, run) {
  const arrivals = Array.from({ length: streams }, async (_, stream) => {
    const seed = run * streams + stream;
    const options = { maxTokens: 2 * generate, ignoreEos: true, temperature: 0, speculate: false, seed, ...request };
    const messages = [{ role: "user", content: `question ${seed}` }];
    // Tools lengthen the prompt, and a longer context is slower however it is steered: so both sides get that prompt.
    const prompt = tools ? await model.tokenize(messages, { tools, chatTemplate }) : messages[0].content;
    const chunks = request.tools ? model.chat(messages, options) : model.generate(prompt, options);
    const times = [];
    for await (const _chunk of chunks) times.push(performance.now());
    return times;
  });
  const times = await Promise.all(arrivals);
  const from = Math.max(...times.map(([first]) => first));
  const timed = times.flat().filter((time) => time > from);
  return (1000 * timed.length) / (Math.max(...timed) - from);
}

/** After a warm-up, steered runs have plain ones between them, so that both meet the same noise. */
export async function timeSteering(model, { base = {}, request, streams }, generate, rounds) {
  const time = async (options, run) => ({
    decode: await steeredRate(model, { generate, streams, request: options, tools: request.tools }, run),
  });
  const runs = { steered: [], plain: [] };
  await time({ ...base, ...request }, 0);
  for (let run = 1; run <= rounds; run++) {
    runs.steered.push(await time({ ...base, ...request }, run));
    if (run === 1 || run < rounds) runs.plain.push(await time(base, run));
  }
  return runs;
}
