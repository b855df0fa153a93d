/** The longest text, in UTF-16 code units, that is tokenized or that a chat template may build. */
export const MAX_TEXT_LENGTH = 2_000_000;
