/** Where the earliest of the markers starts, if any is in the text. */
export function firstMarker(text: string, markers: readonly string[]): number | undefined {
  const starts = markers.map((marker) => text.indexOf(marker)).filter((at) => at >= 0);
  return starts.length > 0 ? Math.min(...starts) : undefined;
}

/** Where the longest tail starts that more text could turn into a marker; the text's end if there is none. */
export function partialMarker(text: string, markers: readonly string[]): number {
  for (let start = 0; start < text.length; start++) {
    const tail = text.slice(start);
    if (markers.some((marker) => marker.startsWith(tail))) return start;
  }
  return text.length;
}
