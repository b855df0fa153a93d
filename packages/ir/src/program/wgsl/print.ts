import type { Extension } from "../builtins/builtin.js";
import { type BufferAccess, IDS, type Program, type Statement, type StatementOf } from "../program.js";
import { ExpressionPrinter } from "./expressions.js";
import { identifier, Module } from "./module.js";

export type GpuFeature = "shader-f16" | "subgroups" | "chromium-experimental-subgroup-matrix";

/** WGSL's analysis cannot see that a value is uniform within a subgroup; the interpreter checks that instead. */
const EXTENSIONS: Record<Extension, { readonly feature?: GpuFeature; readonly directives: readonly string[] }> = {
  f16: { feature: "shader-f16", directives: ["enable f16;"] },
  subgroups: { feature: "subgroups", directives: ["enable subgroups;", "diagnostic(off, subgroup_uniformity);"] },
  subgroupMatrix: {
    feature: "chromium-experimental-subgroup-matrix",
    directives: [
      "enable chromium_experimental_subgroup_matrix;",
      "diagnostic(off, chromium.subgroup_matrix_uniformity);",
    ],
  },
  subgroupId: { directives: ["requires subgroup_id;"] },
  packedIntegers: { directives: ["requires packed_4x8_integer_dot_product;"] },
};

const ADDRESS_SPACES: Record<BufferAccess, string> = {
  read: "storage, read",
  read_write: "storage, read_write",
  uniform: "uniform",
  workgroup: "workgroup",
};

class StatementPrinter extends ExpressionPrinter {
  readonly lines: string[] = [];

  block(statements: readonly Statement[], indent: string): void {
    for (const statement of statements) this.#statement(statement, indent);
  }

  #statement(statement: Statement, indent: string): void {
    if (!("body" in statement)) {
      this.lines.push(`${indent}${this.#simple(statement)};`);
      return;
    }
    this.lines.push(`${indent}${this.#heading(statement)}{`);
    this.block(statement.body, `${indent}  `);
    if (statement.kind === "if" && statement.otherwise.length > 0) {
      this.lines.push(`${indent}} else {`);
      this.block(statement.otherwise, `${indent}  `);
    }
    this.lines.push(`${indent}}`);
  }

  #heading(statement: StatementOf<"if" | "loop" | "block">): string {
    if (statement.kind === "block") return "";
    const condition = this.print(statement.condition);
    if (statement.kind === "if") return `if (${condition}) `;
    if (!statement.counter) return `while (${condition}) `;
    const { from, step } = statement.counter;
    const name = this.module.local(statement.counter.name);
    return `for (var ${name} = ${this.print(from)}; ${condition}; ${name} += ${this.print(step)}) `;
  }

  #simple(statement: Exclude<Statement, { body: unknown }>): string {
    switch (statement.kind) {
      case "let":
      case "var":
        return `${statement.kind} ${this.module.local(statement.name)} = ${this.print(statement.value)}`;
      case "assign":
        return this.#assignment(statement);
      case "store": {
        const [element, value] = [this.element(statement), this.print(statement.value)];
        return this.isAtomic(statement) ? `atomicStore(&${element}, ${value})` : `${element} = ${value}`;
      }
      case "matrixStore": {
        const { order, start, stride } = this.matrixAddress(statement);
        return `subgroupMatrixStore<${order}>(${start}, ${this.print(statement.value)}, ${stride})`;
      }
      case "barrier":
        return `${statement.memory}Barrier()`;
      case "break":
      case "return":
        return statement.kind;
    }
  }

  #assignment({ name, value }: StatementOf<"assign">): string {
    const target = this.module.local(name);
    const [left, right] = value.kind === "call" && value.fn === "add" ? value.args : [];
    if (left?.kind === "local" && left.name === name) return `${target} += ${this.print(right)}`;
    return `${target} = ${this.print(value)}`;
  }
}

function printParts(program: Program): { module: Module; declarations: string[]; body: string[] } {
  const module = new Module(program);
  const printer = new StatementPrinter(module);
  printer.block(program.body, "  ");
  const declarations = module.buffers.map(({ wgsl, element, access, binding, length }) => {
    const attributes = access === "workgroup" ? "" : `@group(0) @binding(${binding}) `;
    const array = `array<${module.typeName(element)}${length === undefined ? "" : `, ${length}`}>`;
    return `${attributes}var<${ADDRESS_SPACES[access]}> ${wgsl}: ${array};`;
  });
  return { module, declarations, body: printer.lines };
}

function extensionsOf(module: Module): (typeof EXTENSIONS)[Extension][] {
  return Object.entries(EXTENSIONS).flatMap(([name, entry]) => (module.extensions.has(name as Extension) ? entry : []));
}

/** A valid program as a WGSL module with the entry point `main` and its buffers in group 0. */
export function printWgsl(program: Program): string {
  const { module, declarations, body } = printParts(program);
  const parameters = [...module.ids].map((id) => `  @builtin(${IDS[id].wgsl}) ${id}: ${IDS[id].type},\n`);
  // `layout: "auto"` leaves out any binding that the code does not mention.
  const unused = module.buffers.filter((buffer) => buffer.access !== "workgroup" && !module.usedBuffers.has(buffer));
  const main = [
    `@compute @workgroup_size(${program.workgroupSize.join(", ")})`,
    `fn main(${parameters.length > 0 ? "\n" : ""}${parameters.join("")}) {`,
    ...unused.map((buffer) => `  _ = &${buffer.wgsl};`),
    ...[...module.runtimeConstants].map(([text, name]) => `  let ${name} = ${text};`),
    ...body,
    "}",
  ];
  const heading = [`// ${identifier(program.name)}`, ...extensionsOf(module).flatMap((entry) => entry.directives)];
  const sections = [heading, declarations, main].filter((lines) => lines.length > 0);
  return `${sections.map((lines) => lines.join("\n")).join("\n\n")}\n`;
}

/** The features that a `GPUDevice` needs to run this program. */
export function requiredFeatures(program: Program): GpuFeature[] {
  return extensionsOf(printParts(program).module).flatMap((entry) => entry.feature ?? []);
}
