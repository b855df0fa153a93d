// biome-ignore-all lint/style/useConst: the host sets these globals.
// What the host asks for: the format, how hard to search, and the buffers. It sets these before `encode`.

/** Values in one call at most. Small enough that a call's buffers stay in the second-level cache. */
export const CAPACITY: i32 = 16384;
const MAX_AIMS: i32 = 256;

export const VALUES: usize = memory.data(4 * CAPACITY, 16);
/** How much each value's error counts, from 0 to 1. */
export const WEIGHTS: usize = memory.data(4 * CAPACITY, 16);
/** Pairs of f32: the levels at which a trial puts a group's least and greatest values. See `sweep`. */
export const AIMS: usize = memory.data(8 * MAX_AIMS, 16);
/** For a table of levels: cell ⌊2x⌋ + 256 holds the level nearest to x as an f32, and its code as an i32. */
export const NEAREST_LEVELS: usize = memory.data(4 * 512, 16);
export const NEAREST_CODES: usize = memory.data(4 * 512, 16);

/** One byte a value. */
export const CODES: usize = memory.data(CAPACITY, 16);
export const LOW_PLANE: usize = memory.data(CAPACITY, 16);
export const HIGH_PLANE: usize = memory.data(CAPACITY / 4, 16);
/** An f32 a group. Under a super scale it is the integer that multiplies that. */
export const SCALES: usize = memory.data(CAPACITY / 4, 16);
export const OFFSETS: usize = memory.data(CAPACITY / 4, 16);
export const SUPER_SCALES: usize = memory.data(CAPACITY / 64, 16);
export const SUPER_OFFSETS: usize = memory.data(CAPACITY / 64, 16);

export let lowBits: i32 = 0;
export let highBits: i32 = 0;
export let zero: i32 = 0;
export let hasTable = false;
export let lowestLevel: f32 = 0;
export let highestLevel: f32 = 0;
export let hasOffset = false;
export let groupSize: i32 = 0;

/** The range of the integers that multiply a super scale; both 0 where a group has a float of its own. */
export let lowestMultiple: f32 = 0;
export let highestMultiple: f32 = 0;

/** The float that holds a scale. */
export let mantissaBits: i32 = 0;
export let smallestNormal: f32 = 0;
export let largestScale: f32 = 0;

export let isWeighted = false;
export let trials: i32 = 0;
