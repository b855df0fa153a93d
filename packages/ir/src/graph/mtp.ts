/** The names of the values through which an engine drives a graph's `mtp`. */
export const MTP = {
  /** An output of `feed`: the model's last hidden state, for each token row. */
  hidden: "mtp.hidden",
  /** The `receive` node of `draft`: the hidden state before each row's token. */
  previous: "mtp.previous",
  /** An output of `draft`: its own hidden state, which is `previous` for the token that it draws. */
  next: "mtp.next",
} as const;
