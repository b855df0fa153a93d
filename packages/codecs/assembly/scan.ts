// Measures one query against `count` codes that lie end to end, and stores an f32 for each at `results`. The host lays
// out the memory, pads the query with zeros to whole vectors, and leaves room for three more codes and a vector.

/* @inline */ function totalOf(lanes: v128): i32 {
  const pairs = i32x4.add(lanes, i32x4.shuffle(lanes, lanes, 2, 3, 0, 1));
  return i32x4.extract_lane(pairs, 0) + i32x4.extract_lane(pairs, 1);
}

/* @inline */ function bitsApart(code: usize, word: u64): u64 {
  return popcnt(load<u64>(code) ^ word);
}

/** Embeddings most often have a multiple of 384 values, which are six words. Those of the query stay in registers. */
function hammingBySixes(query: usize, codes: usize, codeBytes: usize, count: i32, results: usize): void {
  const end = results + 4 * count;
  for (let at: usize = 0; at < codeBytes; at += 48) {
    const a = load<u64>(query + at),
      b = load<u64>(query + at, 8),
      c = load<u64>(query + at, 16),
      d = load<u64>(query + at, 24),
      e = load<u64>(query + at, 32),
      f = load<u64>(query + at, 40);
    for (let code = codes + at, to = results; to < end; code += codeBytes, to += 4) {
      const front = popcnt(load<u64>(code) ^ a) + popcnt(load<u64>(code, 8) ^ b) + popcnt(load<u64>(code, 16) ^ c);
      const back = popcnt(load<u64>(code, 24) ^ d) + popcnt(load<u64>(code, 32) ^ e) + popcnt(load<u64>(code, 40) ^ f);
      store<i32>(to, <i32>(front + back) + (at === 0 ? 0 : load<i32>(to)));
    }
  }
  for (let to = results; to < end; to += 16) v128.store(to, f32x4.convert_i32x4_s(v128.load(to)));
}

/**
 * The bits that differ from the query's, for four codes at once. A count of 64 bits is one instruction, while x86 has no
 * such instruction for a vector.
 */
export function hamming(query: usize, codes: usize, codeBytes: usize, count: i32, results: usize): void {
  if (codeBytes % 48 === 0) {
    hammingBySixes(query, codes, codeBytes, count, results);
    return;
  }
  const last = (codeBytes - 1) & ~7;
  // The last word of a code can reach into the next one.
  const shift = <u64>(64 - 8 * (codeBytes - last));
  const end = load<u64>(query + last);
  for (; count > 0; count -= 4, codes += 4 * codeBytes, results += 16) {
    const second = codes + codeBytes;
    const third = second + codeBytes;
    const fourth = third + codeBytes;
    let a = popcnt((load<u64>(codes + last) ^ end) << shift);
    let b = popcnt((load<u64>(second + last) ^ end) << shift);
    let c = popcnt((load<u64>(third + last) ^ end) << shift);
    let d = popcnt((load<u64>(fourth + last) ^ end) << shift);
    for (let at: usize = 0; at < last; at += 8) {
      const word = load<u64>(query + at);
      a += bitsApart(codes + at, word);
      b += bitsApart(second + at, word);
      c += bitsApart(third + at, word);
      d += bitsApart(fourth + at, word);
    }
    v128.store(results, f32x4.convert_i32x4_s(i32x4(<i32>a, <i32>b, <i32>c, <i32>d)));
  }
}

/**
 * A code is a scale, a squared length, and `length` signed bytes. The query is 16-bit integers. The dot products times
 * the codes' scales go to `results`, and the squared lengths to `squares`.
 */
export function dots(query: usize, codes: usize, length: usize, count: i32, results: usize, squares: usize): void {
  for (; count > 0; count--, codes += 8 + length, results += 4, squares += 4) {
    let low = i32x4.splat(0);
    let high = low;
    for (let at: usize = 0; at < length; at += 16) {
      low = i32x4.add(low, i32x4.dot_i16x8_s(v128.load8x8_s(codes + at, 8), v128.load(query + 2 * at)));
      high = i32x4.add(high, i32x4.dot_i16x8_s(v128.load8x8_s(codes + at, 16), v128.load(query + 2 * at, 16)));
    }
    store<f32>(results, <f32>totalOf(i32x4.add(low, high)) * load<f32>(codes));
    store<f32>(squares, load<f32>(codes, 4));
  }
}

/* @inline */ function entryAt(row: usize, code: usize): f32 {
  return load<f32>(row + ((<usize>load<u8>(code)) << 2));
}

/** Sums a table's entry for each byte of a code. Four codes go at once, so that no addition waits for the last. */
export function lookUp(
  table: usize,
  rowBytes: usize,
  codes: usize,
  codeBytes: usize,
  count: i32,
  results: usize,
): void {
  for (; count > 0; count -= 4, codes += 4 * codeBytes, results += 16) {
    let a: f32 = 0;
    let b = a;
    let c = a;
    let d = a;
    for (let at = codes, row = table; at < codes + codeBytes; at++, row += rowBytes) {
      a += entryAt(row, at);
      b += entryAt(row, at + codeBytes);
      c += entryAt(row, at + 2 * codeBytes);
      d += entryAt(row, at + 3 * codeBytes);
    }
    v128.store(results, f32x4(a, b, c, d));
  }
}

/** The place of the next of `count` distances that is below `bar`, from place `from` on; or else `count` or more. */
export function nextBelow(distances: usize, from: i32, count: i32, bar: f32): i32 {
  const bars = f32x4.splat(bar);
  for (; from < count; from += 4) {
    const below = i32x4.bitmask(f32x4.lt(v128.load(distances + ((<usize>from) << 2)), bars));
    if (below) return from + ctz(below);
  }
  return from;
}
