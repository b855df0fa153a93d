<script setup lang="ts">
import { computed } from "vue";
import type { Study } from "./study.js";

const props = defineProps<Study["histogram"]>();
const tallest = computed(() => Math.max(...props.counts));
</script>

<template>
  <div class="pane">
    <h2>Errors</h2>
    <div class="bars" role="img" :aria-label="`A histogram of errors from −${span} to ${span}`">
      <span v-for="(count, bin) in counts" :key="bin" :style="{ height: `${(100 * count) / tallest}%` }" />
    </div>
    <p class="axis quiet"><span>−{{ span }}</span><span>0</span><span>+{{ span }}</span></p>
  </div>
</template>

<style scoped>
.pane {
  grid-template-rows: auto 1fr auto;
}

.bars {
  display: flex;
  gap: 1px;
  align-items: flex-end;
  min-height: 160px;
  border-bottom: 1px solid var(--vp-c-border);
}

.bars span {
  flex: 1;
  background: var(--vp-c-brand-2);
}

.axis {
  display: flex;
  justify-content: space-between;
  font-size: 12px;
}
</style>
