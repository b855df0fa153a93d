import { constantOf } from "../constants.js";
import {
  type BufferDeclaration,
  type ElementAddress,
  type Expression,
  IDS,
  type MatrixAddress,
  operandsOf,
  type Program,
  ProgramError,
  type Statement,
  type StatementOf,
} from "../program.js";
import { elementBytes, isAtomic, loadedType, type MatrixType, matrixLines, type ValueType, widthOf } from "../types.js";
import {
  callType,
  checkConstruct,
  checkLiteral,
  componentType,
  expectType,
  mismatch,
  swizzleType,
  undeclared,
} from "../typing.js";
import { malformed } from "./shape.js";

interface Local {
  readonly type: ValueType;
  readonly mutable: boolean;
}

/** Checks names, types and access. */
class BodyChecker {
  readonly #buffers: Map<string, BufferDeclaration>;
  readonly #locals = new Map<string, Local>();
  #loopDepth = 0;

  constructor(buffers: readonly BufferDeclaration[]) {
    this.#buffers = new Map(buffers.map((buffer) => [buffer.name, buffer]));
  }

  block(statements: readonly Statement[]): void {
    for (const statement of statements) this.#statement(statement);
    for (const statement of statements) {
      if (statement.kind === "let" || statement.kind === "var") this.#locals.delete(statement.name);
    }
  }

  #statement(statement: Statement): void {
    switch (statement.kind) {
      case "let":
      case "var":
        this.#declare(statement.name, { type: this.#typeOf(statement.value), mutable: statement.kind === "var" });
        break;
      case "assign": {
        const { type, mutable } = this.#local(statement.name);
        if (!mutable) throw new ProgramError("read-only", `${statement.name} is not a var.`, "declare it with var.");
        expectType(`The value for ${statement.name}`, this.#typeOf(statement.value), type);
        break;
      }
      case "store":
        this.#typeOf(statement.index);
        this.#typeOf(statement.value);
        this.#write(statement);
        break;
      case "matrixStore":
        for (const operand of [statement.offset, statement.stride, statement.value]) this.#typeOf(operand);
        this.#expectWritable(statement.buffer);
        this.#matrix(statement, statement.value.type);
        break;
      case "if":
        expectType("A condition", this.#typeOf(statement.condition), "bool");
        this.block(statement.body);
        this.block(statement.otherwise);
        break;
      case "loop":
        this.#loop(statement);
        break;
      case "block":
        this.block(statement.body);
        break;
      case "break":
        if (this.#loopDepth === 0) throw malformed("A break is outside any loop.");
    }
  }

  #loop({ counter, condition, body }: StatementOf<"loop">): void {
    if (counter) {
      const type = this.#typeOf(counter.from);
      expectType(`The counter ${counter.name}`, type, "u32", "i32");
      this.#declare(counter.name, { type, mutable: false });
      expectType(`The step of ${counter.name}`, this.#typeOf(counter.step), type);
    }
    expectType("A condition", this.#typeOf(condition), "bool");
    this.#loopDepth++;
    this.block(body);
    this.#loopDepth--;
    if (counter) this.#locals.delete(counter.name);
  }

  #typeOf(expression: Expression): ValueType {
    const operands = operandsOf(expression).map((operand) => this.#typeOf(operand));
    expectType(`The type of a ${expression.kind}`, expression.type, this.#derive(expression, operands));
    return expression.type;
  }

  #derive(expression: Expression, operands: readonly ValueType[]): ValueType {
    switch (expression.kind) {
      case "literal":
        checkLiteral(expression.type, expression.value);
        return expression.type;
      case "local":
        return this.#local(expression.name).type;
      case "id":
        return IDS[expression.id].type;
      case "construct":
        checkConstruct(expression.type, operands);
        return expression.type;
      case "swizzle":
        return swizzleType(operands[0], expression.letters);
      case "component":
        expectType("An index", operands[1], "u32", "i32");
        return componentType(operands[0]);
      case "call":
        return callType(expression.fn, operands, expression.type);
      case "load":
        return this.#element(expression);
      case "uniformLoad":
        if (this.#buffer(expression.buffer).access === "workgroup") return this.#element(expression);
        throw mismatch(`uniformLoad reads ${expression.buffer}; expected workgroup memory.`, "use a plain load.");
      case "atomic":
        if (isAtomic(this.#buffer(expression.buffer).element)) return this.#write(expression);
        throw mismatch(`${expression.fn} is applied to ${expression.buffer}; expected atomics.`, "use atomic<u32>.");
      case "matrixLoad":
        this.#matrix(expression, expression.type);
        return expression.type;
    }
  }

  #element({ buffer, index }: ElementAddress): ValueType {
    expectType(`The index into ${buffer}`, index.type, "u32", "i32");
    return loadedType(this.#buffer(buffer).element);
  }

  #write(target: ElementAddress & { readonly value: Expression }): ValueType {
    this.#expectWritable(target.buffer);
    expectType(`The value for ${target.buffer}`, target.value.type, this.#element(target));
    return target.value.type;
  }

  #matrix({ buffer, offset, stride, columnMajor }: MatrixAddress, type: ValueType): void {
    const { element, access, length = Infinity } = this.#buffer(buffer);
    expectType("A matrix's offset", offset.type, "u32");
    expectType("A matrix's stride", stride.type, "u32");
    if (widthOf(type) !== 0 || access === "uniform" || isAtomic(element) || widthOf(element) === 3) {
      throw mismatch(
        `${type} cannot lie as a matrix in ${buffer}, a ${access} buffer of ${element}.`,
        "keep subgroup matrices in storage or workgroup buffers of scalars, vec2 or vec4.",
      );
    }
    const lines = matrixLines(type as MatrixType, columnMajor);
    const leastStride = Math.ceil(lines.bytes / elementBytes(element));
    const [start = 0] = constantOf(offset) ?? [];
    const [step = leastStride] = constantOf(stride) ?? [];
    if (step < leastStride || start + (lines.count - 1) * step + leastStride > length) {
      throw mismatch(
        `A ${type} at offset ${start} with stride ${step} does not fit in ${buffer}.`,
        `keep it within the buffer, with a stride of at least ${leastStride} elements.`,
      );
    }
  }

  #expectWritable(name: string): void {
    const { access } = this.#buffer(name);
    if (access === "read" || access === "uniform") {
      throw new ProgramError("read-only", `${name} is stored to, but is a ${access} buffer.`, "make it read_write.");
    }
  }

  #declare(name: string, local: Local): void {
    if (this.#locals.has(name)) throw new ProgramError("duplicate-name", `${name} is declared twice.`, "rename one.");
    this.#locals.set(name, local);
  }

  #local(name: string): Local {
    const local = this.#locals.get(name);
    if (!local) throw undeclared("local", name);
    return local;
  }

  #buffer(name: string): BufferDeclaration {
    const buffer = this.#buffers.get(name);
    if (!buffer) throw undeclared("buffer", name);
    return buffer;
  }
}

export function checkBody({ buffers, body }: Program): void {
  new BodyChecker(buffers).block(body);
}
