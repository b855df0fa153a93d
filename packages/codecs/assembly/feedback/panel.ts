// Rounds a panel of up to 256 columns with error feedback. Columns come in the order in which they are rounded, and
// four rows go at once, one in each lane.

import { add, addShare, all, mul, sub } from "../lanes";
import { offsetGrid, scaleGrid } from "../search/grid";
import { forgetBest, polish, sweep } from "../search/group-search";
import {
  CODES,
  groupSize,
  hasTable,
  highestMultiple,
  NEAREST_CODES,
  OFFSETS,
  SCALES,
  SUPER_OFFSETS,
  SUPER_SCALES,
  trials,
  zero,
} from "../search/job";
import {
  COUPLED_ONES,
  COUPLED_VALUES,
  COUPLING_LINE,
  findExtremes,
  LEVELS,
  loadQuad,
  MAX_GROUP,
  measure,
  Quad,
  quadAt,
  useCoupling,
} from "../search/quad";
import { searchUnits } from "../search/super-search";
import { lookUp } from "../search/table";

export const PANEL: i32 = <i32>MAX_GROUP;
/** A super scale is chosen before any feedback within its block, so a rough search will do. */
const UNIT_AIMS = 6;

/** Line i has, for each later column, the share of column i's error that counts with that one's. */
export const COUPLING: usize = memory.data(4 * PANEL * PANEL, 16);
/** For each column, how much its error counts; and, as an i32, where it lies in a row. */
export const COLUMN_WEIGHTS: usize = memory.data(4 * PANEL, 16);
export const PLACES: usize = memory.data(4 * PANEL, 16);

let rowLength: usize = 0;

/** For each column of the four rows: its shares of the errors so far; and the change that would cancel those. */
const CARRIED: usize = memory.data(16 * PANEL, 16);
const CHANGES: usize = memory.data(16 * PANEL, 16);
const VALUES: usize = memory.data(16 * PANEL, 16);
const ONE_ROW: usize = memory.data(4 * PANEL, 16);
/** Each row's super scale, and then each row's super offset. */
const UNITS: usize = memory.data(32, 16);

/** To each of the columns from `first` to `end` of `sums`, adds its share of `lanes`, which are column `from`'s. */
/* @inline */ function spread(sums: usize, from: usize, lanes: v128, first: usize, end: usize): void {
  let share = COUPLING + from * COUPLING_LINE + 4 * first;
  for (let at = sums + 16 * first; at < sums + 16 * end; at += 16, share += 4) {
    v128.store(at, addShare(v128.load(at), share, lanes));
  }
}

/** The changes to these columns that would cancel what is carried to them, if they need not be rounded. */
function findChanges(first: usize, end: usize): void {
  for (let at = first * 16; at < 16 * end; at += 16) v128.store(CHANGES + at, v128.load(CARRIED + at));
  for (let column = first; column < end; column++) {
    spread(CHANGES, column, f32x4.neg(v128.load(CHANGES + 16 * column)), column + 1, end);
  }
}

function chooseSuperScales(): void {
  const quadSize = <usize>groupSize * 4;
  const quads = PANEL / <i32>quadSize;
  findChanges(0, PANEL);
  useCoupling(0);
  for (let lane: usize = 0; lane < 16; lane += 4) {
    for (let column: usize = 0; column < <usize>PANEL; column++) {
      const at = column * 16 + lane;
      store<f32>(ONE_ROW + 4 * column, load<f32>(VALUES + at) + load<f32>(CHANGES + at));
    }
    for (let index = 0; index < quads; index++) {
      loadQuad(quadAt(index), ONE_ROW + 4 * index * quadSize, COLUMN_WEIGHTS + 4 * index * quadSize);
    }
    searchUnits(quads, UNIT_AIMS);
    store<f32>(UNITS + lane, scaleGrid.unit);
    store<f32>(UNITS + lane, offsetGrid.unit, 16);
  }
  scaleGrid.useMultiplesOfEach(v128.load(UNITS));
  offsetGrid.useMultiplesOfEach(v128.load(UNITS, 16));
}

function loadGroup(quad: Quad, first: usize): void {
  const size = <usize>groupSize;
  findChanges(first, first + size);
  for (let at: usize = 0; at < 16 * size; at += 16) {
    const value = v128.load(VALUES + 16 * first + at);
    v128.store(quad.values + at, add(value, v128.load(CHANGES + 16 * first + at)));
    v128.store(COUPLED_VALUES + at, add(value, v128.load(CARRIED + 16 * first + at)));
    v128.store(COUPLED_ONES + at, all(1));
  }
  findExtremes(quad);
  quad.totalWeight = all(0);
  for (let index: usize = 0, column = first; index < size; index++, column++) {
    spread(COUPLED_VALUES - 16 * first, column, v128.load(VALUES + 16 * column), column + 1, first + size);
    spread(COUPLED_ONES - 16 * first, column, all(1), column + 1, first + size);
    const weight = v128.load32_splat(COLUMN_WEIGHTS + 4 * column);
    const one = v128.load(COUPLED_ONES + 16 * index);
    v128.store(quad.weights + 16 * index, weight);
    quad.totalWeight = add(quad.totalWeight, mul(weight, mul(one, one)));
  }
  useCoupling(COUPLING + first * (COUPLING_LINE + 4));
}

/** Stores a float for each of four rows, in an array that has one for every `size` values. */
function storeLanes(array: usize, size: usize, index: usize, lanes: v128): void {
  const to = array + 4 * (index / size);
  const stride = (rowLength / size) * 4;
  v128.store32_lane(to, lanes, 0);
  v128.store32_lane(to + stride, lanes, 1);
  v128.store32_lane(to + 2 * stride, lanes, 2);
  v128.store32_lane(to + 3 * stride, lanes, 3);
}

/** Stores the group's codes and scales, and puts its errors in place of its values. */
function storeGroup(quad: Quad, first: usize, rowStart: usize): void {
  measure(quad, quad.bestStep, quad.bestOrigin);
  for (let index: usize = 0, column = first; index < <usize>groupSize; index++, column++) {
    const level = v128.load(LEVELS + 16 * index);
    const at = VALUES + 16 * column;
    v128.store(at, sub(v128.load(at), add(mul(level, quad.scale), quad.offset)));
    const code = hasTable ? lookUp(NEAREST_CODES, level) : i32x4.trunc_sat_f32x4_s(add(level, all(<f32>zero)));
    const to = CODES + rowStart + load<usize>(PLACES + 4 * column);
    v128.store8_lane(to, code, 0);
    v128.store8_lane(to + rowLength, code, 4);
    v128.store8_lane(to + 2 * rowLength, code, 8);
    v128.store8_lane(to + 3 * rowLength, code, 12);
  }
  const index = rowStart + load<usize>(PLACES + 4 * first);
  const hasUnits = highestMultiple !== 0;
  storeLanes(SCALES, groupSize, index, hasUnits ? scaleGrid.multipleFor(quad.scale) : quad.scale);
  storeLanes(OFFSETS, groupSize, index, hasUnits ? offsetGrid.multipleFor(quad.offset) : quad.offset);
}

/** Adds the shares of the errors of the columns before `first` to the group that starts there. */
function carryTo(first: usize): void {
  for (let column = first; column < first + groupSize; column += 4) {
    const to = CARRIED + 16 * column;
    let a = v128.load(to),
      b = v128.load(to, 16),
      c = v128.load(to, 32),
      d = v128.load(to, 48);
    for (let at = VALUES, line = COUPLING + 4 * column; at < VALUES + 16 * first; at += 16, line += COUPLING_LINE) {
      const error = v128.load(at);
      a = addShare(a, line, error);
      b = addShare(b, line + 4, error);
      c = addShare(c, line + 8, error);
      d = addShare(d, line + 12, error);
    }
    v128.store(to, a);
    v128.store(to, b, 16);
    v128.store(to, c, 32);
    v128.store(to, d, 48);
  }
}

function roundFourRows(width: usize, rowStart: usize): void {
  const hasUnits = highestMultiple !== 0;
  if (hasUnits) {
    chooseSuperScales();
    storeLanes(SUPER_SCALES, PANEL, rowStart + load<usize>(PLACES), v128.load(UNITS));
    storeLanes(SUPER_OFFSETS, PANEL, rowStart + load<usize>(PLACES), v128.load(UNITS, 16));
  } else {
    scaleGrid.useFloats();
    offsetGrid.useFloats();
  }
  const quad = quadAt(0);
  for (let first: usize = 0; first < width; first += groupSize) {
    carryTo(first);
    loadGroup(quad, first);
    forgetBest(quad);
    sweep(quad, trials);
    if (hasUnits) polish(quad);
    storeGroup(quad, first, rowStart);
  }
}

/**
 * `values` has a line of `rows` floats for each column, and is left with their errors. `carried` has the shares of
 * the errors of earlier panels. The lines of both are `stride` bytes apart. The results go in `job.ts`'s arrays.
 */
export function roundPanel(values: usize, carried: usize, stride: usize, width: usize, rows: usize): void {
  rowLength = width;
  for (let row: usize = 0; row < rows; row += 4) {
    for (let at: usize = 0, from = row * 4; at < 16 * width; at += 16, from += stride) {
      v128.store(VALUES + at, v128.load(values + from));
      v128.store(CARRIED + at, v128.load(carried + from));
    }
    roundFourRows(width, row * rowLength);
    for (let at: usize = 0, to = values + 4 * row; at < 16 * width; at += 16, to += stride) {
      v128.store(to, v128.load(VALUES + at));
    }
  }
}
