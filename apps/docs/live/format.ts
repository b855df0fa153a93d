export function formatMegabytes(bytes: number): string {
  return `${(bytes / 1e6).toLocaleString("en-US", { maximumSignificantDigits: 3 })} MB`;
}

export function formatCount(count: number): string {
  return Math.round(count).toLocaleString("en-US");
}
