import type { Notation } from "../../grammar/terms.js";
import { repr, toJson } from "../jinja/print.js";
import { type Dict, isDict, isList, type Value } from "../jinja/values.js";
import type { Call } from "../messages.js";
import { type CallSyntax, spell } from "./syntax.js";

function writeValue(value: Value, notation: Notation): string {
  const { python, quote } = notation;
  const [comma, colon] = quote ? [",", ":"] : [", ", ": "];
  if (isList(value)) return `[${value.map((item) => writeValue(item, notation)).join(comma)}]`;
  if (isDict(value)) {
    const pairs = Array.from(value, ([key, item]) => (quote ? key : toJson(key)) + colon + writeValue(item, notation));
    return `{${pairs.join(comma)}}`;
  }
  if (typeof value === "string") return quote ? quote + value + quote : toJson(value);
  return python && !quote ? repr(value) : toJson(value);
}

function writeArguments(given: Dict, notation: Notation = {}): string {
  if (!notation.parameters) return writeValue(given, notation);
  const {
    open = "",
    beforeKey = "",
    afterKey,
    afterKeyOfString,
    afterValue = "",
    separator,
    close,
  } = notation.parameters;
  const written = Array.from(given, ([key, value]) => {
    if (afterKeyOfString === undefined) return beforeKey + key + afterKey + writeValue(value, notation) + afterValue;
    return (
      beforeKey + key + (typeof value === "string" ? afterKeyOfString + value : afterKey + toJson(value)) + afterValue
    );
  });
  return separator ? open + written.join(`${separator} `) + close : open + [...written, close].join("\n");
}

/** Calls as a model would have written them, for a template that does not print them itself. */
export function writeCalls(syntax: CallSyntax, calls: readonly Call[]): string {
  const { open = [""], call, separator = "\n", close = [""], notation } = syntax;
  const written = calls.map(({ id, name, arguments: given }) =>
    spell(call[0], { $id: id, $name: name, $arguments: writeArguments(given, notation) }),
  );
  return spell(open[0]) + written.join(spell(separator)) + spell(close[0]);
}
