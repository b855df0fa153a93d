import type { WeightFormat } from "@plumbline/ir";

/** One way to store a tensor. */
export interface Offer {
  readonly format: WeightFormat;
  readonly bytes: number;
  /** The KL divergence that it is expected to add. */
  readonly harm: number;
}

/**
 * Takes one offer from each list, for little harm within the budget. From the smallest offers, which must fit, it
 * keeps buying the change that removes the most harm for each byte.
 */
export function spend(lists: readonly (readonly Offer[])[], budget: number): Offer[] {
  const taken = lists.map((offers) => offers.toSorted((a, b) => a.bytes - b.bytes || a.harm - b.harm)[0]);
  let left = budget - taken.reduce((sum, { bytes }) => sum + bytes, 0);
  for (;;) {
    let best: { index: number; offer: Offer; gain: number } | undefined;
    for (const [index, offers] of lists.entries()) {
      for (const offer of offers) {
        const cost = offer.bytes - taken[index].bytes;
        const gain = (taken[index].harm - offer.harm) / cost;
        if (cost > 0 && cost <= left && gain > (best?.gain ?? 0)) best = { index, offer, gain };
      }
    }
    if (!best) return taken;
    left -= best.offer.bytes - taken[best.index].bytes;
    taken[best.index] = best.offer;
  }
}
