import * as ir from "@plumbline/ir";
import { type ImportDeclaration, parse } from "acorn";
import { messageOf } from "../format.js";

export interface Source {
  readonly program: ir.Program;
  readonly inputs: ir.ProgramInput[];
}

/** Why a module did not run. Lines count from 1. */
export interface Problem {
  readonly problem: string;
  readonly line?: number;
}

const PACKAGE = "@plumbline/ir";

const urlOf = (code: string): string => URL.createObjectURL(new Blob([code], { type: "text/javascript" }));

// A real module that hands on this worker's copy of the package, so that every form of import works as it does anywhere.
Object.assign(globalThis, { [PACKAGE]: ir });
const packageUrl = urlOf(`export const { ${Object.keys(ir)} } = globalThis["${PACKAGE}"];`);
// The reader's line can be many calls above the builder's check that throws.
Error.stackTraceLimit = 100;

/** The browser finds these too, but gives no line. */
function importProblem({ source, specifiers, loc }: ImportDeclaration): Problem[] {
  if (source.value !== PACKAGE) {
    return [{ problem: `Only ${PACKAGE} can be imported here, not ${source.raw}.`, line: loc?.start.line }];
  }
  return specifiers.flatMap((each) => {
    if (each.type === "ImportNamespaceSpecifier") return [];
    const { name, value } = ("imported" in each ? each.imported : { name: "default" }) as Record<string, string>;
    const problem = `${PACKAGE} has no export named ${name ?? value}.`;
    return (name ?? value) in ir ? [] : { problem, line: each.loc?.start.line };
  });
}

function link(text: string): string | Problem {
  try {
    const { body } = parse(text, { ecmaVersion: "latest", sourceType: "module", locations: true });
    const [problem] = body.filter((node) => node.type === "ImportDeclaration").flatMap(importProblem);
    return problem ?? text.replace(/(["'])@plumbline\/ir\1/g, `$1${packageUrl}$1`);
  } catch (error) {
    const { message, loc } = error as SyntaxError & { loc?: { line: number } };
    return { problem: `${message.replace(/ \(\d+:\d+\)$/, "")}.`, line: loc?.line };
  }
}

/** The package finds some faults only once the module has run. They are put on the line that made the faulty export. */
export function problemIn(text: string, error: unknown): Problem {
  const name = error instanceof ir.ProgramError && error.code === "bad-dispatch" ? "inputs" : "program";
  const line =
    text.split("\n").findIndex((each) => new RegExp(`^\\s*(export|const|let)\\b.*\\b${name}\\b`).test(each)) + 1;
  return { problem: messageOf(error), line: line || undefined };
}

/** Runs the reader's own module. */
export async function evaluate(text: string): Promise<Source | Problem> {
  const code = link(text);
  if (typeof code !== "string") return code;
  const url = urlOf(code);
  try {
    const { program, inputs } = await import(/* @vite-ignore */ url);
    if (Array.isArray(program?.buffers) && Array.isArray(inputs)) return { program, inputs };
    return { problem: "The module must export `program`, and an array `inputs` with one typed array for each buffer." };
  } catch (error) {
    const line = Number.parseInt((error as Error | undefined)?.stack?.split(`${url}:`)[1] ?? "", 10);
    return { problem: messageOf(error), line: line || undefined };
  } finally {
    URL.revokeObjectURL(url);
  }
}
