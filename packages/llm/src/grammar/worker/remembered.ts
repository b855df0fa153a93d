const MOST_KEPT = 256;

/** Keeps a function's latest results. Schemas repeat their bounds and patterns, and equal terms become one rule. */
export function remembered<Given extends unknown[], Result>(
  build: (...given: Given) => Result,
): (...given: Given) => Result {
  const results = new Map<string, Result>();
  return (...given) => {
    const key = JSON.stringify(given);
    if (results.size === MOST_KEPT && !results.has(key)) results.clear();
    if (!results.has(key)) results.set(key, build(...given));
    return results.get(key) as Result;
  };
}
