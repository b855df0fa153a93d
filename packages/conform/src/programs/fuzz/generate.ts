// Random programs that are race-free by construction. An invocation writes only its own element of each output,
// workgroup memory is read between barriers, and each atomic buffer sees one commutative operation.
import { type BufferRef, defineProgram, type Expr, type ProgramBuilder, wgsl } from "@plumbline/ir";
import { bytesOf, elementBytes, scalarOf, type Triple, typeOf, type Var, widthOf } from "@plumbline/ir/internal";
import { holdsFloats } from "../elements.js";
import { boundBuffers } from "../sizes.js";
import type { ProgramCase } from "./case.js";
import type { Dice } from "./dice.js";
import { asValue, expression, NUMBERS, type Scalar, type Value } from "./expressions.js";

const WORKGROUP_SIZES: readonly Triple[] = [
  [1, 1, 1],
  [7, 1, 1],
  [4, 3, 1],
  [2, 2, 2],
  [33, 1, 1],
  [64, 1, 1],
];
const WORKGROUP_COUNTS: readonly Triple[] = [
  [1, 1, 1],
  [3, 1, 1],
  [1, 2, 1],
];
const ATOMICS = ["atomicAdd", "atomicMax", "atomicMin", "atomicOr", "atomicAnd"] as const;
const EXPRESSION_DEPTH = 3;
const BLOCK_DEPTH = 2;
const TALLIES = 3;

interface Scope {
  readonly values: Value[];
  readonly variables: Var<never>[];
  readonly depth: number;
  /** Whether every invocation gets here together, so that a barrier may stand here. */
  readonly isUniform: boolean;
}

function product(sizes: Triple): number {
  return sizes[0] * sizes[1] * sizes[2];
}

class ProgramWriter {
  readonly #k: ProgramBuilder;
  readonly #dice: Dice;
  readonly #invocations: number;
  readonly #self: Expr<"u32">;
  readonly #outputs: BufferRef<"u32">[];
  readonly #tally: BufferRef<"atomic<u32>">;
  readonly #tallyOperation: (typeof ATOMICS)[number];

  constructor(k: ProgramBuilder, dice: Dice, invocations: number) {
    this.#k = k;
    this.#dice = dice;
    this.#invocations = invocations;
    const group = k.workgroupId.y.mul(k.workgroupCount.x).add(k.workgroupId.x);
    this.#self = k.let("own", group.mul(invocations).add(k.localIndex));
    this.#outputs = NUMBERS.map((scalar) => k.buffer(`out_${scalar}`, this.#vectorOf(scalar), "read_write"));
    this.#tally = k.buffer("tally", "atomic<u32>", "read_write");
    this.#tallyOperation = dice.pick(ATOMICS);
  }

  write(): void {
    const k = this.#k;
    const loaded = NUMBERS.map((scalar) =>
      k.let(`x_${scalar}`, k.buffer(`in_${scalar}`, this.#vectorOf(scalar), "read").at(this.#self)),
    );
    const constants = k.buffer("constants", this.#dice.pick(["vec4u", "vec4i", "vec4f"] as const), "uniform", 1);
    const id = this.#dice.pick([k.localId, k.globalId]);
    const given = [...loaded, constants.at(0), id, this.#self.and(1).eq(0)].map(asValue);
    const scope: Scope = { values: [...given], variables: [], depth: 0, isUniform: true };
    this.#declareVariable(scope);
    this.#statements(scope, this.#dice.between(2, 6));
    // Nothing that follows is a barrier, so some invocations may leave.
    if (this.#dice.oneIn(5)) k.if(this.#expression(scope, "bool"), () => k.return());
    for (const output of this.#outputs) this.#addTo(output, this.#expression(scope, output.element));
    this.#publish(scope.values.slice(given.length));
  }

  /** The compiler is told of one type, which stands for whichever is drawn. */
  #vectorOf(scalar: Scalar): "u32" {
    return typeOf(scalar, this.#dice.pick([1, 1, 2, 3, 4])) as "u32";
  }

  #expression(scope: Scope, type: string, depth = EXPRESSION_DEPTH): Value {
    return expression(this.#dice, scope.values, scalarOf(type as "u32") as Scalar, widthOf(type as "u32"), depth);
  }

  #statements(scope: Scope, count: number): void {
    const anywhere = [
      this.#declareConstant,
      this.#declareVariable,
      this.#assign,
      this.#assign,
      this.#store,
      this.#count,
    ];
    const nested = scope.depth < BLOCK_DEPTH ? [this.#branch, this.#countedLoop, this.#openLoop] : [];
    const together = scope.isUniform ? [this.#exchange, this.#gather] : [];
    for (let i = 0; i < count; i++) this.#dice.pick([...anywhere, ...nested, ...together]).call(this, scope);
  }

  #block(outer: Scope, isUniform: boolean, ...declared: Expr[]): void {
    const values = [...outer.values, ...declared.map(asValue)];
    const scope = { values, variables: [...outer.variables], depth: outer.depth + 1, isUniform };
    this.#statements(scope, this.#dice.between(1, 2));
    this.#publish(values.slice(outer.values.length + declared.length));
  }

  #declareConstant(scope: Scope): void {
    scope.values.push(
      this.#k.let("value", this.#expression(scope, this.#vectorOf(this.#dice.pick([...NUMBERS, "bool"])))),
    );
  }

  #declareVariable(scope: Scope): void {
    const variable = this.#k.var("state", this.#expression(scope, this.#vectorOf(this.#dice.pick(NUMBERS))));
    scope.values.push(variable);
    scope.variables.push(variable);
  }

  #assign(scope: Scope): void {
    const variable = this.#dice.pick(scope.variables);
    variable[this.#dice.pick(["set", "addAssign"] as const)](this.#expression(scope, variable.type));
  }

  #store(scope: Scope): void {
    const output = this.#dice.pick(this.#outputs);
    this.#addTo(output, this.#expression(scope, output.element));
  }

  #addTo(output: BufferRef<"u32">, value: Value): void {
    output.store(this.#self, output.at(this.#self).add(value));
  }

  /** Adds values to the outputs, so that the code behind them is not dead. */
  #publish(values: readonly Value[]): void {
    for (const value of values) {
      const { type } = value as Expr;
      const output = this.#outputs.find(({ element }) => scalarOf(element) === scalarOf(type)) ?? this.#outputs[0];
      const component = widthOf(type) === 1 ? value : value.at(this.#dice.between(0, widthOf(type) - 1));
      this.#addTo(output, asValue(wgsl[scalarOf(output.element)](component)));
    }
  }

  #count(scope: Scope): void {
    this.#tally[this.#tallyOperation](this.#expression(scope, "u32", 1).mod(TALLIES), this.#expression(scope, "u32"));
  }

  #branch(scope: Scope): void {
    const isUniform = scope.isUniform && this.#dice.oneIn(4);
    const condition = isUniform ? this.#k.workgroupId.x.eq(0) : this.#expression(scope, "bool");
    const block = (): void => this.#block(scope, isUniform);
    this.#k.if(condition, block, this.#dice.oneIn(2) ? block : undefined);
  }

  #countedLoop(scope: Scope): void {
    const isUniform = scope.isUniform && this.#dice.oneIn(2);
    const below = isUniform ? this.#dice.between(1, 3) : this.#k.let("count", this.#expression(scope, "u32", 1).and(3));
    this.#k.for("i", { below }, (counter) => this.#block(scope, isUniform, counter));
  }

  #openLoop(scope: Scope): void {
    const k = this.#k;
    const fuel = k.var("fuel", wgsl.u32(3));
    k.while(fuel.gt(0), () => {
      fuel.set(fuel.sub(1));
      this.#block(scope, false, fuel);
      k.if(this.#expression(scope, "bool", 2), () => k.break());
    });
  }

  /** Each invocation publishes a value in workgroup memory, and reads another's. */
  #exchange(scope: Scope): void {
    const k = this.#k;
    const shared = k.workgroup("exchange", this.#vectorOf(this.#dice.pick(NUMBERS)), this.#invocations);
    shared.store(k.localIndex, this.#expression(scope, shared.element));
    k.barrier();
    const source = this.#expression(scope, "u32", 1).mod(this.#invocations);
    scope.values.push(asValue(k.let("received", shared.at(source))));
    k.barrier();
  }

  /** The workgroup folds one value from each invocation, atomically, and all read the result. */
  #gather(scope: Scope): void {
    const k = this.#k;
    const scalar = this.#dice.pick(["u32", "i32"] as const);
    const shared = k.workgroup("gather", `atomic<${scalar}>`, 1);
    k.if(k.localIndex.eq(0), () => shared.atomicStore(0, this.#expression(scope, scalar, 1)));
    k.barrier();
    shared[this.#dice.pick(ATOMICS)](0, this.#expression(scope, scalar));
    k.barrier();
    scope.values.push(asValue(k.let("gathered", shared.atomicLoad(0))));
    k.barrier();
  }
}

export function randomCase(dice: Dice): ProgramCase {
  const [workgroupSize, workgroups] = [dice.pick(WORKGROUP_SIZES), dice.pick(WORKGROUP_COUNTS)];
  const program = defineProgram("random", { workgroupSize, workgroups }, (k) =>
    new ProgramWriter(k, dice, product(workgroupSize)).write(),
  );
  const inputs = boundBuffers(program).map((buffer) => {
    const elements =
      buffer.length ?? (buffer.name === "tally" ? TALLIES : product(workgroupSize) * product(workgroups));
    const length = (elements * elementBytes(buffer.element)) / 4;
    if (!holdsFloats(buffer)) return bytesOf(Uint32Array.from({ length }, () => dice.word()));
    return bytesOf(Float32Array.from({ length }, () => dice.float()));
  });
  return { program, inputs };
}
