import { listedCalls } from "./listed.js";
import type { ToolSyntax } from "./syntax.js";

/** Nemotron Nano 2: `<TOOLCALL>[{"name": "f", "arguments": {"x": 1}}]</TOOLCALL>`. */
export const nemotron: ToolSyntax = {
  ...listedCalls("<TOOLCALL>", "</TOOLCALL>"),
  recognizes: (template) => template.includes("<TOOLCALL>"),
};
