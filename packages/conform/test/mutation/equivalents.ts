/** Mutants that change no result, matched by id. Each counts against the share that is caught. */
export const EQUIVALENTS: readonly { readonly mutants: RegExp; readonly reason: string }[] = [
  {
    mutants: /^(gemv|tile|matrix_tile): off by one: if … lt\(add\(inPart, .*\), #\)$/,
    reason:
      "The column past a part's end is written again by the next part; past the last part, a second test stops it.",
  },
  {
    mutants: /^gemv: padded output: if lt\(mul\(localIndex, #\), #\)$/,
    reason:
      "A post-norm's one row is stored to the end of its last block, which is within its slot's 256-byte padding.",
  },
  {
    mutants: /^matrix_tile: swapped operands: row = … sub\(rowsLeft, #\)$/,
    reason: "It loses the clamp on an output's row, under a test that the row exists.",
  },
  {
    mutants: /^(attention_tile|index_scores|stream_gate): off by one: q = … lt\(element, #\)$/,
    reason: "The one query value past the head's end is multiplied by the zero that pads the key.",
  },
  {
    mutants: /^(gated_rms_norm: off by one: normed|pool: off by one: (initial|own|values)) = … lt\(element, #\)$/,
    reason: "It changes only the lane past the run's end, which is not stored.",
  },
  {
    mutants: /^gather(_split)?: swapped operands: loop … sub\(keys, chunk\)$/,
    reason: "It goes on to the end of the last chunk, where the weights are zero.",
  },
  {
    mutants: /^survey_gather: off by one: peak = … peakBy(Column|Thread)\[\]$/,
    reason: "The peak only scales the sum of exponentials, and another hand's serves as well.",
  },
  {
    mutants: /^survey_gather: padded output: if not\(or\(gt\(…\), and\(…\)\)\)$/,
    reason: "It lists tokens below the floor too, which rank after all that are wanted.",
  },
  {
    mutants: /^sample_filter: off by one: high = … gt\(bits, #\)$/,
    reason:
      "In the histogram, −0 gets the key just below that of 0. No logit has that key, so the same tokens are kept.",
  },
  {
    mutants: /^sample_filter: off by one: previous = … ge\(key, floor\)$/,
    reason: "Tokens at the floor weigh nothing. They come last, so a nucleus that needs them ends at the floor anyway.",
  },
  {
    mutants: /^sample_filter: swapped operands: floor = … div\(mul\(sub\(…\), mass\), #\)$/,
    reason: "This copy only tests whether the odds are above 0. Odds of 0 then become 1e-37, which no draw overcomes.",
  },
];
