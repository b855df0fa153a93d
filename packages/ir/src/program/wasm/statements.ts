import type { LoopCounter, Statement, StatementOf } from "../program.js";
import { type Code, type Local, setting } from "./body.js";
import { ExpressionWriter } from "./expressions.js";
import { CONTROL, I32, i32, i32x4, V128 } from "./instructions.js";
import { firstOf, isUniform, type Value, vectorOf } from "./lanes.js";
import { canLeave, cooperates } from "./survey.js";

/** A quad takes every branch that one of its invocations takes, with the others masked out. */
export class StatementWriter extends ExpressionWriter {
  /** Whether any quad of the phase that has just run has an active invocation. */
  readonly #anyActive = this.body.common(i32(0));
  /** How many masked branches and loops enclose the current statement, and each variable's declaration. */
  #depth = 0;
  readonly #depths = new Map<string, number>();
  /** The lanes that have left the innermost loop. */
  #finished: Local | undefined;

  block(statements: readonly Statement[]): void {
    this.body.scoped(() => {
      for (const statement of statements) {
        this.body.scoped(() => this.#statement(statement)?.flatMap(({ shared, own }) => [shared, own]) ?? []);
      }
      return [];
    });
  }

  /** Gives the value that it declares. */
  #statement(statement: Statement): Value | undefined {
    const { body, active } = this;
    switch (statement.kind) {
      case "let":
        return this.#declare(statement.name, this.value(statement.value));
      case "var": {
        const initial = this.value(statement.value);
        return this.#declare(
          statement.name,
          initial.map((lanes) => this.math.exact(lanes.type, vectorOf(lanes))),
        );
      }
      case "assign":
        this.#assign(statement);
        break;
      case "store":
        this.buffer(statement.buffer).store(this.scalar(statement.index), this.value(statement.value), active);
        break;
      case "matrixStore":
        throw new TypeError("Subgroup matrices are not compiled.");
      case "if":
        this.#if(statement);
        break;
      case "loop":
        this.#loop(statement);
        break;
      case "block":
        this.block(statement.body);
        break;
      case "barrier":
        body.meet();
        break;
      case "break":
      case "return":
        if (statement.kind === "break") body.set(this.#finished as Local, this.#finished as Local, active, V128.or);
        body.set(active, i32x4(0));
    }
  }

  #declare(name: string, value: Value): Value {
    this.locals.set(name, value);
    this.#depths.set(name, this.#depth);
    return value;
  }

  /** Only lanes that were masked out since the declaration will read the old value again. */
  #assign({ name, value }: StatementOf<"assign">): void {
    const variable = this.locals.get(name) as Value;
    for (const [component, lanes] of this.value(value).entries()) {
      const target = variable[component].own as Local;
      const masking = this.#depths.get(name) === this.#depth ? [] : [target, this.active, V128.bitselect];
      this.body.set(target, vectorOf(lanes), masking);
    }
  }

  #masked(statements: readonly Statement[]): void {
    this.#depth++;
    this.block(statements);
    this.#depth--;
  }

  /** Control flow around a barrier belongs to the whole workgroup, and any other to one quad. */
  #control(isShared: boolean, ...code: Code[]): void {
    if (isShared) this.body.meet(code);
    else this.body.emit(code);
  }

  /** The same, for code that takes the answer to "is any invocation active?". */
  #controlByActive(isShared: boolean, ...code: Code[]): void {
    const [isActive, anyActive] = [[this.active, V128.anyTrue], this.#anyActive];
    if (isShared) this.body.set(anyActive, anyActive, isActive, I32.or);
    this.#control(isShared, isShared ? [anyActive, i32(0), setting(anyActive)] : isActive, code);
  }

  #if(statement: StatementOf<"if">): void {
    const { body, active } = this;
    const condition = this.scalar(statement.condition);
    const isShared = [...statement.body, ...statement.otherwise].some(cooperates);
    if (isUniform(condition) && !isShared) {
      body.emit(firstOf(condition), CONTROL.if);
      this.block(statement.body);
      body.emit(CONTROL.else);
      this.block(statement.otherwise);
      body.emit(CONTROL.end);
      return;
    }
    const branch = (statements: readonly Statement[]): void => {
      if (statements.length === 0) return;
      this.#controlByActive(isShared, CONTROL.if);
      this.#masked(statements);
      this.#control(isShared, CONTROL.end);
    };
    const others = body.hold("v128", active, vectorOf(condition), V128.andNot);
    body.set(active, active, vectorOf(condition), V128.and);
    branch(statement.body);
    const survivors = body.hold("v128", active);
    body.set(active, others);
    branch(statement.otherwise);
    body.set(active, active, survivors, V128.or);
  }

  #loop(statement: StatementOf<"loop">): void {
    const { body, active } = this;
    const isShared = cooperates(statement);
    const advance = statement.counter && this.#startCounter(statement.counter);
    const outer = this.#finished;
    const finished = body.hold("v128", i32x4(0));
    this.#finished = finished;
    this.#control(isShared, CONTROL.block);
    // A uniform condition would not notice that no invocation is here.
    if (!isShared) this.#controlByActive(false, I32.eqz, CONTROL.brIf, 0);
    this.#control(isShared, CONTROL.loop);

    const condition = this.scalar(statement.condition);
    const staysTogether = isUniform(condition) && !isShared && !canLeave(statement);
    if (staysTogether) {
      body.emit(firstOf(condition), I32.eqz, CONTROL.brIf, 1);
      this.block(statement.body);
    } else {
      body.set(finished, finished, active, vectorOf(condition), V128.andNot, V128.or);
      body.set(active, active, vectorOf(condition), V128.and);
      this.#controlByActive(isShared, I32.eqz, CONTROL.brIf, 1);
      this.#masked(statement.body);
    }
    advance?.();
    this.#control(isShared, CONTROL.br, 0, CONTROL.end, CONTROL.end);
    if (!staysTogether) body.set(active, finished);
    this.#finished = outer;
  }

  /** Gives what advances it. No lane comes back into a loop, so that needs no mask. */
  #startCounter({ name, from, step }: LoopCounter): () => void {
    const { body, math } = this;
    const start = this.scalar(from);
    const { type } = start;
    this.#declare(name, [start]);
    if (this.isUniform(step)) {
      const shared = body.hold("i32", start.shared ?? i32(0));
      this.#declare(name, [{ ...start, shared }]);
      return () => body.set(shared, shared, firstOf(this.scalar(step)), I32.add);
    }
    const [counter] = this.#declare(name, [math.exact(type, vectorOf(start))]);
    return () => body.set(counter.own as Local, vectorOf(math.add(counter, this.scalar(step))));
  }
}
