import {
  type BufferRef,
  defineProgram,
  type Expr,
  type Program,
  type ProgramBuilder,
  type ProgramError,
  wgsl,
} from "@plumbline/ir";

const { dot, f32, subgroupAdd, u32, vec4f } = wgsl;

export function kernel(workgroupSize: number, build: (k: ProgramBuilder) => void): Program {
  return defineProgram("kernel", { workgroupSize }, build);
}

export function codeOf(action: () => unknown): string {
  try {
    action();
  } catch (error) {
    return (error as ProgramError).code ?? String(error);
  }
  return "accepted";
}

/** Each workgroup sums a row of 4,096 values, whatever the subgroup size. */
export const sumRows: Program = defineProgram("sum_rows", { workgroupSize: 256 }, (k) => {
  const x = k.buffer("x", "vec4f", "read");
  const sums = k.buffer("sums", "f32", "read_write");
  const partial = k.workgroup("partial", "f32", 64);
  const t = k.let("t", k.localIndex);
  const row = k.let("row", k.workgroupId.x);
  const total = k.var("total", f32(0));
  k.for("i", { from: t, below: 1024, step: 256 }, (i) => total.addAssign(dot(x.at(row.mul(1024).add(i)), vec4f(1))));
  total.set(subgroupAdd(total));
  k.if(k.subgroupLane.eq(0), () => partial.store(t.div(k.subgroupSize), total));
  k.barrier();
  k.if(t.eq(0), () => {
    k.for("i", { from: 1, below: u32(256).div(k.subgroupSize) }, (i) => total.addAssign(partial.at(i)));
    sums.store(row, total);
  });
});

type Buffers = Record<"constants" | "data" | "tile", BufferRef<"u32">>;

function barrierCase(uniform: boolean, build: (k: ProgramBuilder, buffers: Buffers) => void) {
  const program = kernel(8, (k) =>
    build(k, {
      constants: k.buffer("constants", "u32", "read"),
      data: k.buffer("data", "u32", "read_write"),
      tile: k.workgroup("tile", "u32", 8),
    }),
  );
  return { uniform, program };
}

function barrierIf(k: ProgramBuilder, value: Expr<"u32">): void {
  k.if(value.eq(0), () => k.barrier());
}

/** Programs whose barriers are, or are not, in uniform control flow. */
export const barrierCases: Record<string, { uniform: boolean; program: Program }> = {
  "under localIndex": barrierCase(false, (k) => barrierIf(k, k.localIndex)),
  "under globalId": barrierCase(false, (k) => barrierIf(k, k.globalId.y)),
  "under workgroupId": barrierCase(true, (k) => barrierIf(k, k.workgroupId.x.add(k.workgroupCount.x))),
  "under subgroupSize": barrierCase(true, (k) => barrierIf(k, k.subgroupSize)),
  "under a subgroup sum": barrierCase(false, (k) => barrierIf(k, subgroupAdd(u32(1)))),
  "under a read-only load": barrierCase(true, (k, { constants }) => barrierIf(k, constants.at(k.workgroupId.x))),
  "under a load at a divergent index": barrierCase(false, (k, { constants }) =>
    barrierIf(k, constants.at(k.localIndex)),
  ),
  "under a read-write load": barrierCase(false, (k, { data }) => barrierIf(k, data.at(0))),
  "under a workgroup load": barrierCase(false, (k, { tile }) => barrierIf(k, tile.at(0))),
  "under uniformLoad": barrierCase(true, (k, { tile }) => barrierIf(k, k.uniformLoad(tile, 0))),
  "uniformLoad at a divergent index": barrierCase(false, (k, { tile }) =>
    k.let("n", k.uniformLoad(tile, k.localIndex)),
  ),
  "uniformLoad behind a divergent &&": barrierCase(false, (k, { tile }) => {
    k.let("both", k.localIndex.eq(0).and(k.uniformLoad(tile, 0).eq(0)));
  }),
  "in a divergent else": barrierCase(false, (k) =>
    k.if(
      k.localIndex.eq(0),
      () => {},
      () => k.storageBarrier(),
    ),
  ),
  "after a divergent if": barrierCase(true, (k, { tile }) => {
    k.if(k.localIndex.eq(0), () => tile.store(0, 1));
    k.barrier();
  }),
  "after a divergent return": barrierCase(false, (k) => {
    k.if(k.localIndex.eq(0), () => k.return());
    k.barrier();
  }),
  "after a uniform return": barrierCase(true, (k) => {
    k.if(k.workgroupId.x.eq(1), () => k.return());
    k.barrier();
  }),
  "in a divergent loop": barrierCase(false, (k) => k.for("i", { from: k.localIndex, below: 9 }, () => k.barrier())),
  "after a divergent loop": barrierCase(true, (k) => {
    k.for("i", { from: k.localIndex, below: 9 }, (i) => k.if(i.eq(3), () => k.break()));
    k.barrier();
  }),
  "after a divergent loop that can return": barrierCase(false, (k) => {
    k.for("i", { below: k.localIndex }, () => k.if(k.workgroupId.x.eq(1), () => k.return()));
    k.barrier();
  }),
  "before a divergent break": barrierCase(false, (k) =>
    k.for("i", { below: 4 }, () => {
      k.barrier();
      k.if(k.localIndex.eq(0), () => k.break());
    }),
  ),
  "under a variable set divergently": barrierCase(false, (k) => {
    const n = k.var("n", u32(0));
    k.if(k.localIndex.eq(0), () => n.set(1));
    barrierIf(k, n);
  }),
  "under a variable made uniform again": barrierCase(true, (k) => {
    const n = k.var("n", k.localIndex);
    n.set(0);
    barrierIf(k, n);
  }),
  "under a variable that diverges on a later iteration": barrierCase(false, (k) => {
    const [a, b] = [k.var("a", u32(0)), k.var("b", u32(0))];
    k.for("i", { below: 4 }, () => {
      barrierIf(k, a);
      a.set(b);
      b.set(k.localIndex);
    });
  }),
  "under a variable that a break carries out": barrierCase(false, (k) => {
    const n = k.var("n", u32(0));
    k.for("i", { below: 4 }, (i) => {
      n.set(k.localIndex);
      k.if(i.eq(2), () => k.break());
      n.set(0);
    });
    barrierIf(k, n);
  }),
};
