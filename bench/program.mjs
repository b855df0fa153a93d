// Times a user's matmul, compiled for the CPU, beside the plain JavaScript loop. Both run on one thread, and take turns.
import { Executor } from "@plumbline/executor";
import { defineProgram, wgsl } from "@plumbline/ir";

const N = 384;
const ROUNDS = 9;
const [a, b] = [0, 1].map(() => Float32Array.from({ length: N * N }, Math.random));

function plainLoop() {
  const c = new Float32Array(N * N);
  for (let row = 0; row < N; row++) {
    for (let column = 0; column < N; column++) {
      let sum = 0;
      for (let i = 0; i < N; i++) sum += a[row * N + i] * b[i * N + column];
      c[row * N + column] = sum;
    }
  }
  return c;
}

function matmul(workgroupSize, workgroups, placeOf, tile) {
  return defineProgram("matmul", { workgroupSize, workgroups }, (k) => {
    const [a, b, c] = [k.buffer("a", "f32", "read"), k.buffer("b", "f32", "read"), k.buffer("c", "f32", "read_write")];
    const [row, column] = placeOf(k.globalId).map((index, axis) => k.let(`place${axis}`, index));
    const sum = k.var("sum", wgsl.f32(0));
    if (tile) {
      const [left, right] = ["left", "right"].map((name) => k.workgroup(name, "f32", tile * tile));
      const { x, y } = k.localId;
      k.for("start", { below: N, step: tile }, (start) => {
        left.store(k.localIndex, a.at(row.mul(N).add(start).add(x)));
        right.store(k.localIndex, b.at(start.add(y).mul(N).add(column)));
        k.barrier();
        k.for("i", { below: tile }, (i) =>
          sum.set(wgsl.fma(left.at(y.mul(tile).add(i)), right.at(i.mul(tile).add(x)), sum)),
        );
        k.barrier();
      });
    } else {
      k.for("i", { below: N }, (i) => sum.set(sum.add(a.at(row.mul(N).add(i)).mul(b.at(i.mul(N).add(column))))));
    }
    c.store(row.mul(N).add(column), sum);
  });
}

const PROGRAMS = {
  "workgroups of 8×8": matmul([8, 8, 1], [N / 8, N / 8, 1], ({ x, y }) => [y, x]),
  "workgroups of 64, from a flat index": matmul(64, (N * N) / 64, ({ x }) => [x.div(N), x.mod(N)]),
  "one thread a workgroup": matmul(1, [N, N, 1], ({ x, y }) => [y, x]),
  "one thread a workgroup, with rows along x": matmul(1, [N, N, 1], ({ x, y }) => [x, y]),
  "tiles of 16×16 in workgroup memory": matmul([16, 16, 1], [N / 16, N / 16, 1], ({ x, y }) => [y, x], 16),
};

async function timed(work) {
  const started = performance.now();
  const result = await work();
  return { ms: performance.now() - started, result };
}

const median = (values) => values.toSorted((x, y) => x - y)[values.length >> 1];
const executor = Executor.cpuOnly({ onNotice() {} });
console.log("| matmul | ms | plain loop, ms | ratio | first run, ms |\n| --- | --: | --: | --: | --: |");
for (const [name, program] of Object.entries(PROGRAMS)) {
  const [ours, plain] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    const expected = await timed(plainLoop);
    const found = await timed(() => executor.run(program, [a, b, new Float32Array(N * N)], { threads: 1 }));
    const isRight = new Float32Array(found.result[0].buffer).every(
      (value, i) => Math.abs(value - expected.result[i]) < 1e-3,
    );
    if (!isRight) throw new Error(`${name} gave another matrix.`);
    ours.push(found.ms);
    plain.push(expected.ms);
  }
  const cells = [median(ours).toFixed(0), median(plain).toFixed(0), `${(median(ours) / median(plain)).toFixed(2)}×`];
  console.log(`| ${[name, ...cells, ours[0].toFixed(0)].join(" | ")} |`);
}
