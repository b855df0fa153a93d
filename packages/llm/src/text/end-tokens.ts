// Files often list only their base model's end token, and a chat would then run on past the end of its turn.
import type { AddedToken } from "./spec.js";

const TURN_ENDS = ["<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end|>", "<end_of_turn>", "<turn|>"];

/** A GGUF has no `generation_config.json`, so llama.cpp stops at every token with one of these texts. */
const GGUF_ENDS = [
  ...TURN_ENDS,
  ...["<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<｜end▁of▁sentence｜>", "[e~["],
  ...["<EOT>", "_<EOT>", "[EOT]", "<end_of_utterance>", "<|ifm|im_end|>"],
  ...["<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>"],
];

/** It also stops at the token of each of these roles: the one that a key names, or else one with a usual text. */
const GGUF_ROLES: Readonly<Record<string, readonly string[]>> = {
  eos: [],
  eot: [],
  eom: [],
  fim_pad: ["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"],
  fim_rep: ["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"],
  fim_sep: ["<|file_sep|>", "<|plamo:file_separator|>"],
};

/** In Harmony, `<|end|>` closes one message of a turn. Beside `<|tool_response>`, `</s>` is an HTML tag. */
function endsNothing(text: string | undefined, has: (text: string) => boolean): boolean {
  if (text === "</s>") return has("<|tool_response>") || has("<|plamo:eos|>");
  return text === "<|end|>" && (has("<|return|>") || has("<|flush|>")) && (has("<|call|>") || has("<|calls|>"));
}

/** The tokens that end a turn in these templates. */
export function turnEnds(added: readonly AddedToken[], templates: string): number[] {
  const has = (text: string): boolean => added.some(({ content }) => content === text);
  return added
    .filter(({ content }) => TURN_ENDS.includes(content) && templates.includes(content) && !endsNothing(content, has))
    .map(({ id }) => id);
}

/** The tokens that llama.cpp stops at. */
export function ggufEnds(tokens: readonly string[], idOf: (role: string) => number | undefined): number[] {
  const byRole = Object.entries(GGUF_ROLES).map(
    ([role, texts]) => idOf(role) ?? Math.max(-1, ...texts.map((text) => tokens.indexOf(text))),
  );
  const byText = GGUF_ENDS.map((text) => tokens.indexOf(text));
  return [...byRole, ...byText].filter((id) => id >= 0 && !endsNothing(tokens[id], (text) => tokens.includes(text)));
}
