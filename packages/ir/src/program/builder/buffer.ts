import type { AtomicName, BufferDeclaration, Expression, MatrixAddress } from "../program.js";
import { type AtomicType, type ElementType, type Loaded, loadedType, type MatrixType } from "../types.js";
import { type AnyOperand, type Emit, Expr, type Index, indexNode, nodeAs, type Operand } from "./expr.js";

/** Where a matrix lies. `offset` and `stride` count the buffer's elements, whatever the matrix's components are. */
export interface MatrixLayout {
  readonly offset: Expr<"u32"> | number;
  readonly stride: Expr<"u32"> | number;
  readonly columnMajor?: boolean;
}

type AtomicOperand<E extends ElementType> = E extends AtomicType ? Operand<Loaded<E>> : never;

/**
 * A storage, uniform or workgroup buffer in a program that is being built. Stores and read-modify-write atomics
 * happen where they are called; the latter give the element's previous value.
 */
export class BufferRef<E extends ElementType = ElementType> {
  readonly name: string;
  readonly element: E;
  readonly #emit: Emit;
  readonly #evaluateNow: (value: Expression) => Expression;

  constructor({ name, element }: BufferDeclaration, emit: Emit, evaluateNow: (value: Expression) => Expression) {
    this.name = name;
    this.element = element as E;
    this.#emit = emit;
    this.#evaluateNow = evaluateNow;
  }

  at(index: Index): Expr<Loaded<E>> {
    return new Expr({ kind: "load", type: loadedType(this.element), buffer: this.name, index: indexNode(index) });
  }

  store(index: Index, value: Operand<Loaded<E>>): void {
    this.#emit({ kind: "store", buffer: this.name, index: indexNode(index), value: this.#elementNode(value) });
  }

  atomicLoad(index: E extends AtomicType ? Index : never): Expr<Loaded<E>> {
    return this.at(index);
  }

  atomicStore(index: Index, value: AtomicOperand<E>): void {
    this.store(index, value as Operand<Loaded<E>>);
  }

  atomicAdd(index: Index, value: AtomicOperand<E>): Expr<Loaded<E>> {
    return this.#atomic("atomicAdd", index, value);
  }

  atomicMax(index: Index, value: AtomicOperand<E>): Expr<Loaded<E>> {
    return this.#atomic("atomicMax", index, value);
  }

  atomicMin(index: Index, value: AtomicOperand<E>): Expr<Loaded<E>> {
    return this.#atomic("atomicMin", index, value);
  }

  atomicOr(index: Index, value: AtomicOperand<E>): Expr<Loaded<E>> {
    return this.#atomic("atomicOr", index, value);
  }

  atomicAnd(index: Index, value: AtomicOperand<E>): Expr<Loaded<E>> {
    return this.#atomic("atomicAnd", index, value);
  }

  /** Every invocation of a subgroup must call this, with the same layout. */
  loadMatrix<M extends MatrixType>(type: M, layout: MatrixLayout): Expr<M> {
    return new Expr({ kind: "matrixLoad", type, ...this.#matrixAddress(layout) });
  }

  /** Every invocation of a subgroup must call this, with the same layout. */
  storeMatrix<M extends MatrixType>(matrix: Expr<M>, layout: MatrixLayout): void {
    this.#emit({ kind: "matrixStore", ...this.#matrixAddress(layout), value: matrix.node });
  }

  #elementNode(value: AnyOperand): Expression {
    return nodeAs(`The value for ${this.name}`, value, loadedType(this.element));
  }

  #atomic(fn: AtomicName, index: Index, operand: AnyOperand): Expr<Loaded<E>> {
    const address = { buffer: this.name, index: indexNode(index) };
    const value = this.#elementNode(operand);
    return new Expr(this.#evaluateNow({ kind: "atomic", type: loadedType(this.element), fn, ...address, value }));
  }

  #matrixAddress({ offset, stride, columnMajor = false }: MatrixLayout): MatrixAddress {
    return {
      buffer: this.name,
      offset: nodeAs("A matrix's offset", offset, "u32"),
      stride: nodeAs("A matrix's stride", stride, "u32"),
      columnMajor,
    };
  }
}
