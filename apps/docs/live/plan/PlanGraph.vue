<script setup lang="ts">
import { computed } from "vue";
import type { Changes } from "./changes.js";
import type { GroupRow } from "./rows.js";

const props = defineProps<{ groups: readonly GroupRow[]; changes?: Changes }>();
const nodes = computed(() => props.groups.flatMap((group) => group.nodes));

/** An arc from each input to its node, bowed further the more rows it passes. The grid gives it its height. */
const edges = computed(() =>
  nodes.value.flatMap(({ inputs }, row) =>
    inputs.flatMap((input) => {
      const from = nodes.value.findIndex(({ name }) => name === input);
      const width = `${Math.min(100, 25 * Math.log2(row - from))}%`;
      return from < 0 ? [] : { gridRow: `${from + 1} / ${row + 1}`, width };
    }),
  ),
);

const tagOf = (isChanged: unknown): string => (isChanged ? "mark" : "span");
</script>

<template>
  <section class="graph mono" aria-label="Nodes in order">
    <span v-for="(style, index) in edges" :key="index" class="edge" :style="style" />
    <span v-for="({ name }, row) in nodes" :key="name" class="dot" :style="{ gridRow: row + 1 }" />
    <ol :style="{ gridRow: `1 / span ${nodes.length}` }">
      <li
        v-for="{ kernel, nodes: own } in groups"
        :key="own[0].name"
        class="group"
        :class="{ fused: own.length > 1, regrouped: changes?.fusions.has(own[0].name) }"
        :style="{ gridRow: `span ${own.length}` }"
      >
        <div v-for="({ name, steps }, index) in own" :key="name" class="node">
          <span class="name">
            <component :is="tagOf(changes?.added.has(name))">{{ name.replace(/^blk\.\d+\./, "") }}</component>
          </span>
          <span class="kernel">
            <template v-if="index === 0">
              <mark v-if="changes?.kernels.has(name)" :title="`Before: ${changes.kernels.get(name)}`">{{
                kernel
              }}</mark>
              <span v-else>{{ kernel }}</span>
              <mark v-if="changes?.fusions.has(name)" class="fusion">{{ changes.fusions.get(name) }}</mark>
            </template>
          </span>
          <span class="steps">
            <component :is="tagOf(changes?.steps.get(name)?.includes(step))" v-for="step in steps" :key="step">{{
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
  display: grid;
  grid-template-columns: 44px minmax(0, 1fr);
  column-gap: 10px;
  padding: 12px 16px 12px 12px;
  font-size: 12px;
}

/* Both stand at the middle of a node's first line. */
.edge,
.dot {
  grid-column: 1;
  justify-self: end;
  border: 1px solid var(--vp-c-text-3);
}

.edge {
  border-right: 0;
  border-radius: 100% 0 0 100% / 50% 0 0 50%;
  translate: 0 14px;
}

.dot {
  width: 9px;
  height: 9px;
  border: 1.5px solid var(--vp-c-text-1);
  border-radius: 50%;
  background: var(--vp-c-bg);
  translate: 4px 9.5px;
}

ol {
  display: grid;
  grid-column: 2;
  grid-template: subgrid / max-content fit-content(30%) minmax(0, 1fr);
  column-gap: 8px;
}

.group {
  display: grid;
  grid-column: 1 / -1;
  grid-template: subgrid / subgrid;
  border-radius: 6px;
}

.node {
  display: grid;
  grid-column: 1 / -1;
  grid-template-columns: subgrid;
  align-content: start;
  padding: 5px 4px;
}

.node > * {
  display: flex;
  flex-wrap: wrap;
  gap: 2px 4px;
  align-content: start;
}

.node > * > * {
  padding: 0 4px;
  border-radius: 3px;
  line-height: 18px;
  overflow-wrap: anywhere;
}

/* A shadow parts neighbouring groups, where a margin would move the rows from their dots. */
.fused {
  background: var(--vp-c-default-soft);
  box-shadow: inset 0 0 0 2px var(--vp-c-bg);
}

.regrouped {
  outline: 1px solid var(--vp-c-brand-2);
  outline-offset: -2px;
}

.kernel {
  color: var(--live-blue);
}

.steps {
  color: var(--vp-c-text-2);
}

mark {
  color: var(--vp-c-brand-1);
  background: var(--vp-c-brand-soft);
}

/* A phone has no room for three columns, so each pipeline goes under its node. */
@media (max-width: 640px) {
  .graph {
    grid-template-columns: 24px minmax(0, 1fr);
    padding-inline: 8px;
  }

  ol {
    grid-template-columns: fit-content(55%) minmax(0, 1fr);
  }

  .steps {
    grid-column: 1 / -1;
  }
}
</style>
