import type { DefaultTheme } from "vitepress";

/** VitePress sends these functions to the browser as text, so each must stand alone. */
export const search: DefaultTheme.LocalSearchOptions = {
  miniSearch: {
    options: {
      // Makes one word of quantize, quantized, quantizing and quantization.
      processTerm: (term) => term.toLowerCase().replace(/(?<=.{4})(ations?|ings?|e[ds]?|(?<!s)s)$/, ""),
    },
    searchOptions: {
      combineWith: "AND",
      // A short word is one edit from too many others.
      fuzzy: (term) => term.length > 5 && 0.15,
      // The API's pages have a heading for every name, and would otherwise fill the list.
      boostDocument: (id) => (id.includes("/guide/") ? 8 : id.includes("/api/") ? 0.3 : 1),
    },
  },
};
