/** The floats in saved state, or `undefined` if it is anything but a list of finite numbers. */
export function floatsFrom(saved: unknown): Float32Array | undefined {
  if (!Array.isArray(saved) || !saved.every(Number.isFinite)) return undefined;
  const floats = Float32Array.from(saved);
  return floats.every(Number.isFinite) ? floats : undefined;
}
