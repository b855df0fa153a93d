// Requests that could hold a server up. Each makes its bodies for a size, of which `usual` is what one client might send.

const CHAT = "/v1/chat/completions";

const prose = (length) =>
  "The river runs past the old mill, and on to the sea. ".repeat(length / 50 + 1).slice(0, length);
const marks = (count) => `a${"\u0301\u0316".repeat(count / 2)}`;

export function chat(content, more) {
  return { path: CHAT, body: { model: "chat", messages: [{ role: "user", content }], max_tokens: 2, ...more } };
}

export function embed(input) {
  return { path: "/v1/embeddings", body: { model: "embed", input, truncate: true } };
}

const answers = (length, more) => chat("Hello", { n: 128, max_tokens: length, ignore_eos: true, ...more });

/** Its first token is its own, so no other request has cached its pages. */
function tokens(first, length, max_tokens) {
  const prompt = [first, ...Array(length - 1).fill(65)];
  return { path: "/v1/completions", body: { model: "chat", prompt, max_tokens, ignore_eos: true } };
}

export const LOADS = {
  "combining marks in a chat": { usual: 150_000, make: (count) => [chat(marks(count))] },
  "combining marks to embed": { usual: 150_000, make: (count) => [embed(marks(count))] },
  "zeros as messages": {
    usual: 4_000_000,
    make: (count) => [{ path: CHAT, body: `{"messages":[${"0,".repeat(count - 1)}0]}` }],
  },
  "characters in a chat": { usual: 1_900_000, make: (length) => [chat(prose(length))] },
  "characters in one word": { usual: 1_900_000, make: (length) => [chat("a".repeat(length))] },
  "characters in each of 4 texts to embed": {
    usual: 1_900_000,
    make: (length) => [embed(Array(4).fill(prose(length)))],
  },
  "characters to tokenize": {
    usual: 1_900_000,
    make: (length) => [{ path: "/tokenize", body: { model: "chat", content: prose(length) } }],
  },
  "messages in a chat": {
    usual: 10_000,
    make(count) {
      const messages = Array.from({ length: count }, (_, at) => ({
        role: at % 2 ? "assistant" : "user",
        content: prose(90),
      }));
      return [chat("", { messages })];
    },
  },
  "characters in a prompt with `n: 128`": { usual: 2000, make: (length) => [chat(prose(length), { n: 128 })] },
  "calls of a slow template filter": {
    usual: 100,
    make(count) {
      const sorts = `{% for _ in range(${count}) %}{% set sorted = ("river " * 2000) | list | sort %}{% endfor %}`;
      return [chat("Hi", { chat_template: `${sorts}{{ messages[0].content }}` })];
    },
  },
  "tokens in 2 unread streams with `n: 128`": {
    usual: 30,
    make: (length) => Array(2).fill({ ...answers(length, { stream: true }), isUnread: true }),
  },
  "tokens with `n: 128` and `top_logprobs: 20`": {
    usual: 370,
    make: (length) => [answers(length, { logprobs: true, top_logprobs: 20 })],
  },
  "long prompts that wait for pages": {
    usual: 1,
    make: (count) => Array.from({ length: count }, (_, at) => [tokens(at, 100, 200), tokens(100 + at, 2000, 2)]).flat(),
  },
};
