<script setup lang="ts">
import type { BlockFormat } from "@plumbline/vocab/internal";
import { computed } from "vue";
import type { Score } from "./study.js";

const PLOT = { left: 40, right: 350, top: 10, bottom: 210 };
const BITS = [2, 4, 6, 8];
const ERRORS = [1, 0.1, 0.01];

const props = defineProps<{ scores: readonly Score[]; chosen: BlockFormat }>();
/** The chosen format comes last, to lie over its neighbours. */
const drawn = computed(() =>
  props.scores.toSorted((a, b) => Number(a.format === props.chosen) - Number(b.format === props.chosen)),
);

/** From 1 to 9 bits across, and from an error of 1 down through two and a half decades. */
const x = (bits: number): number => PLOT.left + ((bits - 1) / 8) * (PLOT.right - PLOT.left);
const y = (error: number): number => PLOT.top - (Math.log10(error) / 2.5) * (PLOT.bottom - PLOT.top);
</script>

<template>
  <div class="pane">
    <h2>Size against error</h2>
    <svg viewBox="0 0 360 236" role="img" aria-label="Each format's error, on a log scale, against its bits a value">
      <g v-for="error in ERRORS" :key="error">
        <line :x1="PLOT.left" :x2="PLOT.right" :y1="y(error)" :y2="y(error)" />
        <text :x="PLOT.left - 6" :y="y(error) + 4" text-anchor="end">{{ 100 * error }}%</text>
      </g>
      <text v-for="bits in BITS" :key="bits" :x="x(bits)" :y="PLOT.bottom + 22" text-anchor="middle">
        {{ bits }} bits
      </text>
      <g
        v-for="{ format, bitsPerValue, error } in drawn"
        :key="format"
        class="point"
        :class="{ chosen: format === chosen }"
        :transform="`translate(${x(bitsPerValue)} ${y(error)})`"
      >
        <circle r="4" />
        <text x="-8" y="18" text-anchor="end">{{ format }}</text>
      </g>
    </svg>
  </div>
</template>

<style scoped>
line {
  stroke: var(--vp-c-divider);
}

text {
  fill: var(--vp-c-text-2);
  font-size: 12px;
}

.point {
  fill: var(--vp-c-text-3);
}

.point text {
  display: none;
  fill: var(--vp-c-text-1);
  font-weight: 600;
  pointer-events: none;
}

.point:is(:hover, .chosen) text {
  display: block;
}

.chosen circle {
  fill: var(--vp-c-brand-2);
  stroke: var(--vp-c-brand-2);
  stroke-width: 4;
}
</style>
