// Outside a page there is no download to save, so the grids are always at hand.
import type * as browser from "./browser.js";
import { GAPS } from "./gaps.js";

export const loadedGaps: typeof browser.loadedGaps = () => GAPS;
export const loadGaps: typeof browser.loadGaps = () => Promise.resolve();
