export const SNIFFED_BYTES = 256;

interface Impostor {
  readonly start: RegExp;
  readonly what: string;
  readonly fix: string;
}

export const CONVERT = "use the model's safetensors or GGUF files, or convert it to one of those.";

/** What people get in place of a model's file. */
const IMPOSTORS: readonly Impostor[] = [
  { start: /^$/, what: "empty", fix: "download it again." },
  {
    start: /^\s*<(!doctype|!--|html|head|body|meta|title)/i,
    what: "an HTML page",
    fix: "use the file's own address, not that of a page about it: on the Hub, /resolve/ in place of /blob/.",
  },
  {
    start: /^version https:\/\/git-lfs/,
    what: "a Git LFS pointer",
    fix: "run `git lfs pull` in its repository, or download the file itself.",
  },
  { start: /^PK\p{Cc}{2}/u, what: "a ZIP archive, as a PyTorch checkpoint is", fix: CONVERT },
  { start: /^(lmgg|fmgg|tjgg)/, what: "in a GGML format from before GGUF", fix: CONVERT },
];

export function recognise(start: Uint8Array): Impostor | undefined {
  const text = new TextDecoder().decode(start);
  return IMPOSTORS.find((impostor) => impostor.start.test(text));
}
