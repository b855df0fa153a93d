import type { Lanes } from "../builtins/builtin.js";
import type { Expression, LoopCounter, Statement, StatementOf } from "../program.js";
import { type MatrixType, type ValueType, widthOf } from "../types.js";
import { ExpressionCompiler, type Value } from "./expressions.js";
import type { Block, Step } from "./workgroup.js";

/** Copies for the active lanes only: the others keep their values. */
function copyLanes(target: Lanes, source: Lanes): Step {
  return ({ active, count }) => {
    for (let i = 0; i < count; i++) target[active[i]] = source[active[i]];
  };
}

function copyMatrices(target: Lanes, source: Lanes, entries: number): Step {
  return (group) =>
    group.eachWholeSubgroup((_start, _end, subgroup) => {
      for (let i = subgroup * entries; i < (subgroup + 1) * entries; i++) target[i] = source[i];
    });
}

function increment({ name, from, step }: LoopCounter): StatementOf<"assign"> {
  const { type } = from;
  return {
    kind: "assign",
    name,
    value: { kind: "call", type, fn: "add", args: [{ kind: "local", type, name }, step] },
  };
}

export class Compiler extends ExpressionCompiler {
  /** The registers of the variables in scope, which nothing that outlives a statement may share. */
  readonly #mutable = new Set<Lanes>();

  block(statements: readonly Statement[]): Block {
    const scope = this.registers.mark();
    const [block] = this.collect(statements.length, () => {
      for (const statement of statements) {
        const mark = this.registers.mark();
        this.#statement(statement);
        const declares = statement.kind === "let" || statement.kind === "var";
        this.registers.release(mark, declares ? this.locals.get(statement.name) : []);
      }
    });
    for (const statement of statements) if (statement.kind === "var") this.#retire(statement.name);
    this.registers.release(scope);
    return block;
  }

  #statement(statement: Statement): void {
    switch (statement.kind) {
      case "let":
        this.locals.set(statement.name, this.#snapshot(statement.value));
        break;
      case "var":
        this.#declareVariable(statement.name, statement.value);
        break;
      case "assign":
        this.#copy(statement.value.type, this.#snapshot(statement.value), this.locals.get(statement.name));
        break;
      case "store": {
        const memory = this.memory(statement.buffer);
        const [index, value] = [this.scalar(statement.index), this.value(statement.value)];
        this.emit((group) => memory.store(group, index, value));
        break;
      }
      case "matrixStore":
        this.transfer("store", statement, statement.value.type as MatrixType, this.scalar(statement.value));
        break;
      case "if":
        this.#if(statement);
        break;
      case "loop":
        this.#loop(statement);
        break;
      case "block": {
        const body = this.block(statement.body);
        this.emit((group) => group.run(body));
        break;
      }
      case "barrier":
        this.emit((group) => group.barrier(statement.memory));
        break;
      case "break":
      case "return":
        this.emit((group) => group.exit(statement.kind));
    }
  }

  #copy(type: ValueType, source: Value, target: Value = this.registers.take(type)): Value {
    target.forEach((lanes, c) => {
      const entries = lanes.length / this.registers.subgroups;
      this.emit(widthOf(type) > 0 ? copyLanes(lanes, source[c]) : copyMatrices(lanes, source[c], entries));
    });
    return target;
  }

  /** The expression's value, in registers that no assignment will change. */
  #snapshot(expression: Expression): Value {
    const value = this.value(expression);
    return value.some((lanes) => this.#mutable.has(lanes)) ? this.#copy(expression.type, value) : value;
  }

  #declareVariable(name: string, initial: Expression): void {
    const variable = this.#copy(initial.type, this.value(initial));
    this.locals.set(name, variable);
    for (const lanes of variable) this.#mutable.add(lanes);
  }

  #retire(name: string): void {
    for (const lanes of this.locals.get(name) as Value) this.#mutable.delete(lanes);
  }

  #if(statement: StatementOf<"if">): void {
    const condition = this.scalar(statement.condition);
    const [body, otherwise] = [this.block(statement.body), this.block(statement.otherwise)];
    const [taken, others] = [new Int32Array(this.group.size), new Int32Array(this.group.size)];
    this.emit((group) => {
      const { active, count } = group;
      const otherCount = otherwise.steps.length > 0 ? group.choose(condition, 0, others) : 0;
      group.activate(taken, group.choose(condition, 1, taken));
      group.run(body);
      group.activate(others, otherCount);
      group.run(otherwise);
      group.rejoin(active, count, "branch");
    });
  }

  #loop({ counter, condition, body }: StatementOf<"loop">): void {
    if (counter) this.#declareVariable(counter.name, counter.from);
    const [test, continues] = this.collect(1, () => this.scalar(condition));
    const iteration = this.block(counter ? [...body, increment(counter)] : body);
    if (counter) this.#retire(counter.name);
    const looping = new Int32Array(this.group.size);
    this.emit((group) => {
      const { active, count } = group;
      while (group.count > 0) {
        group.run(test);
        group.activate(looping, group.choose(continues, 1, looping));
        group.run(iteration);
      }
      group.rejoin(active, count, "loop");
    });
  }
}
