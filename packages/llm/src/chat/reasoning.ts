/** How an answer may start with reasoning. */
export interface Reasoning {
  readonly open: string;
  readonly close: string;
  /** Whether the prompt has opened it already. */
  readonly opened: boolean;
}

const REASONING_MARKERS = [
  { open: "<think>", close: "</think>" },
  { open: "[THINK]", close: "[/THINK]" },
] as const;

/**
 * What a rendered prompt leaves the model to do about reasoning. Some templates open it whatever they are told; with
 * thinking off, the prompt that is returned closes it again.
 */
export function settleReasoning(
  template: string,
  prompt: string,
  thinking: boolean | undefined,
): { prompt: string; reasoning?: Reasoning } {
  const markers = REASONING_MARKERS.find(({ open, close }) => template.includes(open) || template.includes(close));
  if (!markers || prompt.trimEnd().endsWith(markers.close)) return { prompt };
  const opened = prompt.trimEnd().endsWith(markers.open);
  if (thinking !== false) return { prompt, reasoning: { ...markers, opened } };
  return { prompt: opened ? `${prompt}\n${markers.close}\n\n` : prompt };
}
