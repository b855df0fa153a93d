<script setup lang="ts">
import { computed } from "vue";
import type { GroupRow } from "./rows.js";

const ROW = 28;
const GUTTER = 64;

const props = defineProps<{ groups: readonly GroupRow[]; before?: readonly GroupRow[] }>();
const nodes = computed(() => props.groups.flatMap((group) => group.nodes));
const middleOf = (row: number): number => (row + 0.5) * ROW;

/** An arc from each input to its node, bowed further the more rows it passes. */
const edges = computed(() =>
  nodes.value.flatMap(({ inputs }, row) =>
    inputs.flatMap((input) => {
      const from = nodes.value.findIndex(({ name }) => name === input);
      const bow = GUTTER - 20 * Math.log2(row - from);
      return from < 0
        ? []
        : `M${GUTTER} ${middleOf(from)}C${bow} ${middleOf(from)} ${bow} ${middleOf(row)} ${GUTTER} ${middleOf(row)}`;
    }),
  ),
);

function isNew(node: string, step: string): boolean {
  const earlier = props.before?.flatMap((group) => group.nodes);
  return earlier !== undefined && !earlier.some(({ name, steps }) => name === node && steps.includes(step));
}
</script>

<template>
  <section class="graph mono" :style="{ '--row': `${ROW}px` }" aria-label="Nodes in order" tabindex="0">
    <svg :width="GUTTER + 10" :height="nodes.length * ROW" aria-hidden="true">
      <path v-for="(edge, index) in edges" :key="index" :d="edge" />
      <circle v-for="({ name }, row) in nodes" :key="name" :cx="GUTTER" :cy="middleOf(row)" r="3.5" />
    </svg>
    <ol>
      <li v-for="{ kernel, nodes: own } in groups" :key="own[0].name" class="group" :class="{ fused: own.length > 1 }">
        <div v-for="({ name, steps }, index) in own" :key="name" class="node">
          <span>{{ name.replace(/^blk\.\d+\./, "") }}</span>
          <span class="kernel">{{ index === 0 ? kernel : "" }}</span>
          <span class="steps">
            <component :is="isNew(name, step) ? 'mark' : 'span'" v-for="step in steps" :key="step">{{
              step
            }}</component>
          </span>
        </div>
      </li>
    </ol>
  </section>
</template>

<style scoped>
.graph {
  display: flex;
  padding: 12px 16px 12px 0;
  overflow-x: auto;
  font-size: 12px;
  white-space: nowrap;
  outline-offset: -2px;
}

svg {
  flex: none;
}

path {
  fill: none;
  stroke: var(--vp-c-text-3);
}

circle {
  fill: var(--vp-c-bg);
  stroke: var(--vp-c-text-1);
  stroke-width: 1.5;
}

ol {
  display: grid;
  flex: 1;
  grid-template-columns: max-content max-content minmax(max-content, 1fr);
  column-gap: 16px;
}

.group,
.node {
  display: grid;
  grid-column: 1 / -1;
  grid-template-columns: subgrid;
}

.node {
  align-items: center;
  height: var(--row);
  padding: 0 8px;
}

/* A shadow parts neighbouring groups, where a margin would move the rows from their dots. */
.fused {
  border-radius: 6px;
  background: var(--vp-c-default-soft);
  box-shadow: inset 0 0 0 2px var(--vp-c-bg);
}

.kernel {
  color: var(--live-blue);
}

.steps {
  display: flex;
  gap: 4px;
  color: var(--vp-c-text-2);
}

.steps > * {
  padding: 0 4px;
  border-radius: 3px;
  line-height: 18px;
}

mark {
  color: var(--vp-c-brand-1);
  background: var(--vp-c-brand-soft);
}
</style>
