import { optional, SPACE, separated } from "../../grammar/worker/terms.js";
import { jsonCall, readJsonCall, spacedJson } from "./json.js";
import type { ToolSyntax } from "./syntax.js";

/** All the calls as one JSON list between two markers. */
export function listedCalls(open: string, close: string): Omit<ToolSyntax, "recognizes"> {
  return {
    markers: [open, close],
    openings: () => [open],
    call: jsonCall,
    calls: (call, most) => [open, optional(" "), "[", separated([SPACE, call], ",", 1, most), SPACE, "]", close],
    read: readJsonCall,
    write: (calls) => open + spacedJson(calls) + close,
  };
}
