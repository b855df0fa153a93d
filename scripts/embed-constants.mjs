// Newer versions of V8 build a vector constant afresh wherever it stands, in three instructions, and never move one out of
// a loop. That took half the time of a decode kernel. In a local, it is built once.
import binaryen from "assemblyscript/binaryen";

const USED = ["Atomics", "BulkMemory", "MutableGlobals", "NontrappingFPToInt", "RelaxedSIMD", "SignExt", "SIMD128"];
const FEATURES = USED.reduce((all, name) => all | binaryen.Features[name], 0);

/** A function as Binaryen prints it: its signature and locals, then its body. */
const FUNCTION = /^( \(func [^\n]*\n(?: {2}\(local [^\n]*\n)*)(.*?^ \)$)/gms;

function hoistInFunction(whole, head, body) {
  if (!body.includes("(loop")) return whole;
  const constants = [...new Set(body.match(/\(v128\.const [^)]*\)/g))];
  const locals = constants.map((_, index) => `(local $constant${index} v128)\n`);
  const sets = constants.map((constant, index) => `(local.set $constant${index} ${constant})\n`);
  const rest = constants.reduce((text, each, index) => text.replaceAll(each, `(local.get $constant${index})`), body);
  return [head, ...locals, ...sets, rest].join("");
}

/** The same module, in which each function with a loop sets a local to each of its vector constants as it starts. */
export function hoistConstants(binary) {
  const compiled = binaryen.readBinary(binary);
  compiled.setFeatures(FEATURES);
  const hoisted = binaryen.parseText(compiled.emitText().replace(FUNCTION, hoistInFunction));
  hoisted.setFeatures(FEATURES);
  return hoisted.emitBinary();
}
