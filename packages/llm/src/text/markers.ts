/** Where the earliest of the markers starts, if any is in the text. */
export function firstMarker(text: string, markers: readonly string[]): number | undefined {
  let first: number | undefined;
  for (const marker of markers) {
    const at = text.indexOf(marker);
    if (at >= 0 && (first === undefined || at < first)) first = at;
  }
  return first;
}

/** Where the longest tail starts that more text could turn into a marker; the text's end if there is none. */
export function partialMarker(text: string, markers: readonly string[]): number {
  let first = text.length;
  for (const marker of markers) {
    let at = text.indexOf(marker[0], text.length - marker.length);
    while (at >= 0 && !marker.startsWith(text.slice(at))) at = text.indexOf(marker[0], at + 1);
    if (at >= 0 && at < first) first = at;
  }
  return first;
}
