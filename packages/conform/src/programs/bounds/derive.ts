// Running error analysis: a program is rewritten to work out, beside each float, how far WGSL lets it stray.

import { interpret, type Program, wgsl } from "@plumbline/ir";
import { type BufferDeclaration, elementBytes, loadedType, type Statement } from "@plumbline/ir/internal";
import { componentsOf, holdsFloats } from "../elements.js";
import { boundBuffers, outputBuffers } from "../sizes.js";
import { DOUBT, errorName, errorType, Tracer } from "./tracer.js";

export interface DerivedBounds {
  /** For each output that holds floats, by name: the error that each component may have. */
  readonly errors: ReadonlyMap<string, ArrayLike<number>>;
  /** Whether an integer or a branch hung on a float's last places, or a float matrix was stored. The errors omit both. */
  readonly inDoubt: boolean;
}

function traceBlock(tracer: Tracer, statements: readonly Statement[]): Statement[] {
  return tracer.collect(() => {
    for (const statement of statements) traceStatement(tracer, statement);
  });
}

function traceStatement(tracer: Tracer, statement: Statement): void {
  switch (statement.kind) {
    case "let":
    case "var":
    case "assign": {
      const { value, error } = tracer.trace(statement.value);
      tracer.emit({ ...statement, value });
      if (error) tracer.emit({ ...statement, name: errorName(statement.name), value: error });
      break;
    }
    case "store": {
      const index = tracer.trace(statement.index).value;
      const { value, error } = tracer.trace(statement.value);
      tracer.emit({ ...statement, index, value });
      if (error) tracer.emit({ ...statement, buffer: errorName(statement.buffer), index, value: error });
      break;
    }
    case "matrixStore":
      if (/<f(16|32)/.test(statement.value.type)) tracer.raiseDoubt();
      tracer.emit(statement);
      break;
    case "if": {
      const condition = tracer.trace(statement.condition).value;
      const [body, otherwise] = [statement.body, statement.otherwise].map((block) => traceBlock(tracer, block));
      tracer.emit({ kind: "if", condition, body, otherwise });
      break;
    }
    case "loop": {
      // The condition's trace is statements, so the test moves into the body.
      const test: Statement = { kind: "if", condition: statement.condition, body: [], otherwise: [{ kind: "break" }] };
      tracer.emit({ ...statement, condition: wgsl.bool(1).node, body: traceBlock(tracer, [test, ...statement.body]) });
      break;
    }
    case "block":
      tracer.emit({ kind: "block", body: traceBlock(tracer, statement.body) });
      break;
    default:
      tracer.emit(statement);
  }
}

function errorBuffer(buffer: BufferDeclaration): BufferDeclaration {
  return { ...buffer, name: errorName(buffer.name), element: errorType(loadedType(buffer.element)) };
}

function traced(program: Program): Program {
  const writable = program.buffers.filter(({ access }) => access === "read_write" || access === "workgroup");
  const buffers: BufferDeclaration[] = [
    ...program.buffers,
    ...writable.filter(holdsFloats).map(errorBuffer),
    { name: DOUBT, element: "atomic<u32>", access: "read_write" },
  ];
  return {
    ...program,
    buffers: buffers.map((buffer, binding) => (buffer.access === "workgroup" ? buffer : { ...buffer, binding })),
    body: traceBlock(new Tracer(program.buffers), program.body),
  };
}

/** The program must be known to end. `inputs` has every bound buffer's contents. */
export function deriveBounds(program: Program, inputs: readonly Uint8Array[]): DerivedBounds {
  const floatOutputs = outputBuffers(program).filter(holdsFloats);
  const noErrors = floatOutputs.map((buffer) => {
    const elements = inputs[boundBuffers(program).indexOf(buffer)].length / elementBytes(buffer.element);
    return new Uint8Array(elements * elementBytes(errorBuffer(buffer).element));
  });
  const { outputs } = interpret(traced(program), [...inputs, ...noErrors], { maxSteps: Infinity });
  const added = outputs.slice(outputBuffers(program).length);
  return {
    errors: new Map(floatOutputs.map((buffer, i) => [buffer.name, componentsOf(errorBuffer(buffer), added[i]).values])),
    inDoubt: added[floatOutputs.length][0] !== 0,
  };
}
