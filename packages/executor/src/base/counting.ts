export function ceilDiv(value: number, divisor: number): number {
  return Math.ceil(value / divisor);
}

export function roundUp(value: number, multiple: number): number {
  return ceilDiv(value, multiple) * multiple;
}

/** `make(0)` to `make(count − 1)`. In a kernel this unrolls, where `k.for` loops. */
export function times<T>(count: number, make: (index: number) => T): T[] {
  const items: T[] = [];
  for (let index = 0; index < Math.floor(count); index++) items.push(make(index));
  return items;
}
