// A byte-level BPE vocabulary of a real size, so that load time and memory include a tokenizer's.

const LONGEST = 12;

/** The characters that stand for bytes: printable ones for themselves, and the rest from U+0100 on. */
function byteTokens() {
  let next = 0x100;
  const isPrintable = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  return Array.from({ length: 256 }, (_, byte) => String.fromCharCode(isPrintable(byte) ? byte : next++));
}

/** GGUF's tokenizer keys. Tokens are random runs of letters, so each digit of a text is one token. */
export function vocabularyKeys(size, markers = []) {
  const controls = [...markers, "<|endoftext|>"];
  const words = [..."abcdefghijklmnopqrstuvwxyz"];
  const tokens = new Set(byteTokens());
  const merges = [];
  const pick = (among) => words[Math.floor(Math.random() * among)];
  while (tokens.size < size - controls.length) {
    const [left, right] = [pick(words.length), pick(26)];
    if (left.length >= LONGEST || tokens.has(left + right)) continue;
    tokens.add(left + right);
    words.push(left + right);
    merges.push(`${left} ${right}`);
  }
  return Object.entries({
    model: "gpt2",
    pre: "qwen2",
    tokens: [...tokens, ...controls],
    // 1 is a normal token, and 3 a control token.
    token_type: [...Array(tokens.size).fill(1), ...controls.map(() => 3)],
    merges,
    eos_token_id: size - 1,
  }).map(([key, value]) => [`tokenizer.ggml.${key}`, value]);
}
