import { homedir } from "node:os";

/** A path as it is typed, or as a terminal writes a file that is dropped on it: quoted, or with its spaces escaped. */
export function typedPath(text: string): string {
  const quoted = text.match(/^(["'])(.*)\1$/)?.[2];
  if (quoted !== undefined) return quoted.replaceAll("'\\''", "'");
  const plain = process.platform === "win32" ? text : text.replace(/\\(.)/g, "$1");
  return plain.replace(/^~(?=[/\\])/, homedir);
}
