// A small module that tries the relaxed instructions, so that only the build of the kernels that will run is fetched.
// An engine can accept an instruction and still get it wrong. Operands are arguments, which no compiler can fold.
import { madd, pick } from "./simd";

export function relaxedSimdWorks(signed: i32, unsigned: i32): bool {
  const dot = i16x8.relaxed_dot_i8x16_i7x16_s(i8x16.splat(<i8>signed), i8x16.splat(<i8>unsigned));
  const sum = madd(f32x4.splat(<f32>signed), f32x4.splat(<f32>unsigned), f32x4.splat(1));
  const picked = pick(i8x16.replace_lane(i8x16.splat(0), 15, <i8>signed), i8x16.splat(<i8>(unsigned | 15) & 15));
  return (
    i8x16.all_true(i8x16.eq(picked, i8x16.splat(<i8>signed))) &&
    i16x8.all_true(i16x8.eq(dot, i16x8.splat(<i16>(2 * signed * unsigned)))) &&
    i32x4.all_true(f32x4.eq(sum, f32x4.splat(<f32>(signed * unsigned + 1))))
  );
}

/** The dot product of four bytes of `first` and four of `second`. */
export function quadDot(first: i32, second: i32): i32 {
  const none = i32x4.splat(0);
  return i32x4.extract_lane(
    i32x4.relaxed_dot_i8x16_i7x16_add_s(i8x16.splat(<i8>first), i8x16.splat(<i8>second), none),
    3,
  );
}
