import { addShare, all, mul, sub } from "../lanes";

/**
 * Finishes `height` lines of an upper Cholesky factor, from which the earlier lines' products have been taken. They
 * start at their diagonal, and `width` is a multiple of 16. What is below the diagonal means nothing, before or after.
 */
export function factorLines(lines: usize, stride: usize, height: usize, width: usize): void {
  for (let first: usize = 0; first < width; first += 16) {
    for (let line: usize = 0; line < min(height, first + 16); line++) {
      let a = all(0),
        b = a,
        c = a,
        d = a;
      const own = lines + line * stride;
      for (let earlier = lines; earlier < own; earlier += stride) {
        const share = earlier + 4 * line;
        const strip = earlier + 4 * first;
        a = addShare(a, share, v128.load(strip));
        b = addShare(b, share, v128.load(strip, 16));
        c = addShare(c, share, v128.load(strip, 32));
        d = addShare(d, share, v128.load(strip, 48));
      }
      const to = own + 4 * first;
      v128.store(to, sub(v128.load(to), a));
      v128.store(to, sub(v128.load(to, 16), b), 16);
      v128.store(to, sub(v128.load(to, 32), c), 32);
      v128.store(to, sub(v128.load(to, 48), d), 48);
      // Once its own strip is done, the diagonal holds the root already.
      const pivot = load<f32>(own + 4 * line);
      const inverse = all(1 / (line < first ? pivot : sqrt(pivot)));
      for (let at = to; at < to + 64; at += 16) v128.store(at, mul(v128.load(at), inverse));
    }
  }
}
