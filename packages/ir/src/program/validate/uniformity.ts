import { isCollective } from "../builtins/index.js";
import {
  type Expression,
  IDS,
  isShortCircuit,
  operandsOf,
  type Program,
  ProgramError,
  type Statement,
  type StatementOf,
} from "../program.js";

/**
 * A value, or the fact of reaching a point in the program, as in WGSL's uniformity analysis. It is divergent if it
 * has a `cause`, or depends on something divergent.
 */
interface Fact {
  readonly dependsOn: Fact[];
  readonly cause?: string;
}

function join(...dependsOn: Fact[]): Fact {
  return { dependsOn };
}

/** The ways in which a statement can end. */
const NEXT = 1;
const BREAK = 2;
const RETURN = 4;

function assignedIn(statements: readonly Statement[], names = new Set<string>()): Set<string> {
  for (const statement of statements) {
    if (statement.kind === "assign") names.add(statement.name);
    if ("body" in statement) assignedIn(statement.body, names);
    if (statement.kind === "if") assignedIn(statement.otherwise, names);
  }
  return names;
}

class Analysis {
  /** What must be uniform, with what needs it. */
  readonly demands: { readonly fact: Fact; readonly what: string }[] = [];

  readonly #writable: Set<string>;
  readonly #locals = new Map<string, Fact>();
  /** For the innermost loop, the value that each variable it assigns has afterwards. */
  #afterLoop = new Map<string, Fact>();
  #control = join();

  constructor({ buffers }: Program) {
    const writable = buffers.filter(({ access }) => access === "read_write" || access === "workgroup");
    this.#writable = new Set(writable.map(({ name }) => name));
  }

  /** Gives the ways in which the block can end. Unreachable statements are left out. */
  block(statements: readonly Statement[]): number {
    let endings = NEXT;
    for (const statement of statements) {
      if (endings & NEXT) endings = (endings & ~NEXT) | this.#statement(statement);
    }
    return endings;
  }

  #statement(statement: Statement): number {
    switch (statement.kind) {
      case "let":
      case "var":
      case "assign":
        this.#locals.set(statement.name, this.#value(statement.value));
        return NEXT;
      case "store":
        for (const operand of [statement.index, statement.value]) this.#value(operand);
        return NEXT;
      case "matrixStore":
        for (const operand of [statement.offset, statement.value, statement.stride]) this.#value(operand);
        return NEXT;
      case "if":
        return this.#if(statement);
      case "loop":
        return this.#loop(statement);
      case "block":
        return this.block(statement.body);
      case "barrier":
        this.demands.push({ fact: this.#control, what: `A ${statement.memory} barrier` });
        return NEXT;
      case "break":
        this.#flowInto(this.#afterLoop);
        return BREAK;
      case "return":
        return RETURN;
    }
  }

  #if(statement: StatementOf<"if">): number {
    const entry = this.#control;
    const condition = this.#value(statement.condition);
    const before = this.#current(assignedIn([statement]));
    const after = new Map([...before.keys()].map((name) => [name, join()]));
    const exit = join();
    let endings = 0;
    for (const branch of [statement.body, statement.otherwise]) {
      this.#adopt(before);
      this.#control = condition;
      const branchEndings = this.block(branch);
      if (branchEndings & NEXT) this.#flowInto(after);
      exit.dependsOn.push(this.#control);
      endings |= branchEndings;
    }
    this.#adopt(after);
    // The invocations meet again only if none can leave.
    this.#control = endings === NEXT ? entry : exit;
    return endings;
  }

  #loop({ counter, condition, body }: StatementOf<"loop">): number {
    const entry = this.#control;
    const outerLoop = this.#afterLoop;
    const changing = assignedIn(body);
    if (counter) {
      this.#locals.set(counter.name, this.#value(counter.from));
      changing.add(counter.name);
    }
    const top = new Map([...this.#current(changing)].map(([name, fact]) => [name, join(fact)]));
    const topControl = join(entry);
    this.#adopt(top);
    this.#afterLoop = new Map([...top].map(([name, fact]) => [name, join(fact)]));
    this.#control = topControl;
    this.#control = this.#value(condition);

    const endings = this.block(body);
    if (endings & NEXT) {
      if (counter) top.get(counter.name)?.dependsOn.push(this.#value(counter.step));
      this.#flowInto(top);
    }
    topControl.dependsOn.push(this.#control);

    this.#adopt(this.#afterLoop);
    this.#afterLoop = outerLoop;
    this.#control = endings & RETURN ? topControl : entry;
    return NEXT | (endings & RETURN);
  }

  #current(names: ReadonlySet<string>): Map<string, Fact> {
    return new Map([...names].map((name) => [name, this.#locals.get(name) ?? join()]));
  }

  #adopt(facts: ReadonlyMap<string, Fact>): void {
    for (const [name, fact] of facts) this.#locals.set(name, fact);
  }

  #flowInto(meeting: ReadonlyMap<string, Fact>): void {
    for (const [name, fact] of meeting) fact.dependsOn.push(this.#locals.get(name) as Fact);
  }

  #value(expression: Expression): Fact {
    const control = this.#control;
    if (expression.kind === "local") return join(control, this.#locals.get(expression.name) as Fact);
    const operands = operandsOf(expression).map((operand) => {
      const fact = this.#value(operand);
      if (isShortCircuit(expression)) this.#control = fact;
      return fact;
    });
    this.#control = control;
    if (expression.kind === "uniformLoad") {
      this.demands.push({ fact: operands[0], what: `A uniformLoad of ${expression.buffer}` });
      return control;
    }
    return { dependsOn: [control, ...operands], cause: this.#causeIn(expression) };
  }

  #causeIn(expression: Expression): string | undefined {
    if (expression.kind === "id") return IDS[expression.id].uniform ? undefined : expression.id;
    if (expression.kind === "call") return isCollective(expression.fn) ? expression.fn : undefined;
    if (!("buffer" in expression) || !this.#writable.has(expression.buffer)) return undefined;
    return `a value from the writable buffer ${expression.buffer}`;
  }
}

/** Refuses a barrier that some invocations of a workgroup might reach without the others. */
export function checkUniformity(program: Program): void {
  const analysis = new Analysis(program);
  analysis.block(program.body);
  const seen = new Set<Fact>();
  for (const demand of analysis.demands) {
    const pending = [demand.fact];
    for (let fact = pending.pop(); fact; fact = pending.pop()) {
      if (seen.has(fact)) continue;
      seen.add(fact);
      for (const source of fact.dependsOn) pending.push(source);
      if (!fact.cause) continue;
      throw new ProgramError(
        "divergent-barrier",
        `${demand.what} in ${program.name} depends on ${fact.cause}, which can differ between invocations.`,
        "move it out of the branch or loop, guard work with an if and not an early exit, or use uniformLoad.",
      );
    }
  }
}
