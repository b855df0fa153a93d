import { type Expr, wgsl } from "@plumbline/ir";
import { ceilDiv } from "../../base/counting.js";
import { type Part, packingOf, partsOf, TILE_ROWS } from "../packing.js";
import type { Io, Launch, Site } from "../site.js";
import type { U32 } from "./arithmetic.js";
import { rowCount, tileFromEnd } from "./batch.js";
import { Codebooks, storedEntries, workgroupBytesOf } from "./codebooks.js";
import { hasMatrixUnits } from "./matrix-units.js";
import { type Job, type Matmul, type Projection, type Rows, runLength } from "./projection.js";
import { chosenRoute, groupedRoutes, groupingLaunch, mostGroups, singleRoute } from "./routes.js";
import { stacked } from "./stacks.js";
import { WeightRow } from "./weights.js";

const { min, u32 } = wgsl;

// How a projection is dealt out to workgroups: one axis runs over the columns of each job, and one over the rows.

/** A job, or the share of it that is in one part of a matrix larger than a binding. */
interface Task {
  readonly job: Job;
  readonly partIndex: number;
  readonly part: Part;
}

/** A workgroup's columns. */
export interface Columns {
  readonly job: Job;
  /** Reads a row of a tile of one matmul's weights. Tiles that do not exist read as some other. */
  reader(matmul: Matmul, tile: U32, lane: U32): WeightRow;
  /** Whether this workgroup is to store the column at this offset. */
  has(offset: U32): Expr<"bool">;
  /** That column of the output; where there is none, the last. */
  column(offset: U32): U32;
}

export interface Tiling {
  readonly threads: number;
  readonly rows: number;
  /** Output columns for each workgroup. */
  readonly columns: number;
  /** As for a `Launch`. */
  readonly keepsLastRows?: boolean;
}

function rowsOf(io: Io, projection: Projection, { threads, rows, keepsLastRows }: Tiling): Rows {
  const { routed, blend, choice, quantizes } = projection;
  if (routed && choice) return chosenRoute(io, routed, choice, threads, quantizes ? "u32" : "f32");
  if (routed)
    return rows === 1 ? singleRoute(io, routed, blend && threads / blend.used) : groupedRoutes(io, routed, rows);
  if (io.site.stage.maxRows === 1) return { count: u32(1), input: () => u32(0), output: () => u32(0) };
  const first = io.k.let("firstRow", (keepsLastRows ? tileFromEnd(io, "x", rows) : io.k.workgroupId.x).mul(rows));
  const count = io.k.let("rowsLeft", rowCount(io).sub(first));
  const run = (row: U32): U32 => first.add(min(row, count.sub(1)));
  return { count, input: run, output: run };
}

function columnsOf(io: Io, task: Task, columns: number, place: U32, expert?: U32, codebooks?: Codebooks): Columns {
  const { k } = io;
  const { job, part, partIndex } = task;
  const length = runLength(job.matmuls[0]);
  const tiles = columns / TILE_ROWS;
  const firstColumn = k.let("firstColumn", place.mul(columns).add(expert ? 0 : part.firstRow));
  // Before the part, this wraps around, and so fails the same tests as after it.
  const firstRow = expert ? expert.mul(length).add(firstColumn).sub(part.firstRow) : place.mul(columns);
  const inPart = k.let("inPart", firstRow);
  if (expert && part.rows < job.matmuls[0].weight.rows) {
    k.if(inPart.add(columns - 1).ge(part.rows + columns - 1), () => k.return());
  }
  codebooks?.fill(job);
  return {
    job,
    reader(matmul, tile, lane) {
      const index = inPart.add(tile.mul(TILE_ROWS)).div(TILE_ROWS);
      const inside = !expert && part.tiles % tiles === 0 ? index : min(index, part.tiles - 1);
      const entries = codebooks?.of(matmul.weight) ?? storedEntries(io, matmul.weight);
      const { capabilities } = io.site;
      const decoding = {
        hasF16: hasMatrixUnits(capabilities),
        keepsSubnormals: capabilities.keepsF16Subnormals,
        entries,
      };
      return new WeightRow(k, io.matrix(matmul, partIndex), packingOf(matmul.weight), inside, lane, decoding);
    },
    has: (offset) => inPart.add(offset).lt(part.rows).and(firstColumn.add(offset).lt(length)),
    column: (offset) => min(firstColumn.add(offset), length - 1),
  };
}

/**
 * The launches of a matmul kernel: one for all jobs together, or one for each part of a matrix. `prepare` declares
 * what the jobs share, and returns what writes the code of one.
 */
export function matmulLaunches(
  site: Site,
  name: string,
  projection: Projection,
  tiling: Tiling,
  prepare: (io: Io, rows: Rows) => (columns: Columns) => void,
): Launch[] {
  const { routed } = projection;
  const jobs = site.mayStack && !routed ? stacked(projection.jobs, site) : projection.jobs;
  const across = ({ job, part }: Task): number =>
    ceilDiv(routed ? runLength(job.matmuls[0]) : part.rows, tiling.columns);
  const down = (rows: number): number =>
    routed && !projection.blend ? mostGroups(routed, rows, tiling.rows) : ceilDiv(rows, tiling.rows);
  // Workgroups start in the order of x, and those that read the same weights should meet them in the cache.
  const rowsFirst = !routed && site.stage.maxRows > 1;
  const byJob = jobs.map((job) =>
    partsOf(job.matmuls[0].weight, site.capabilities).map((part, partIndex) => ({ job, partIndex, part })),
  );

  const matmuls = byJob[0].map((_, partIndex) => {
    const tasks = byJob.map((parts) => parts[partIndex]);
    const workgroups = tasks.reduce((sum, task) => sum + across(task), 0);
    const launch = (copiesCodebooks: boolean): Launch =>
      site.launch(
        name,
        tiling.threads,
        (step) => (rowsFirst ? [down(step[site.rows]), workgroups, 1] : [workgroups, down(step[site.rows]), 1]),
        (io) => {
          const rows = rowsOf(io, projection, tiling);
          const write = prepare(io, rows);
          const codebooks = copiesCodebooks ? new Codebooks(io, tiling.threads) : undefined;
          const branch = ([task, ...rest]: readonly Task[], place: U32): void => {
            const own = (): void => write(columnsOf(io, task, tiling.columns, place, rows.expert, codebooks));
            if (rest.length === 0) own();
            else io.k.if(place.lt(across(task)), own, () => branch(rest, place.sub(across(task))));
          };
          branch(tasks, rowsFirst ? io.k.workgroupId.y : io.k.workgroupId.x);
        },
      );
    const { workgroupBytes, compact } = site.capabilities;
    const copying = Codebooks.bytes(projection) > 0 && !compact ? launch(true) : undefined;
    const fitting = copying && workgroupBytesOf(copying.program) <= workgroupBytes ? copying : launch(false);
    return { ...fitting, keepsLastRows: tiling.keepsLastRows };
  });
  return routed && tiling.rows > 1 ? [groupingLaunch(site, routed, tiling.rows), ...matmuls] : matmuls;
}
