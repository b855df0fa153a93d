<script setup lang="ts">
import { computed, ref, watch } from "vue";
import type { Role, Study } from "./study.js";

const COLOURS: Record<Role, string> = {
  scale: "var(--vp-c-brand-1)",
  offset: "var(--vp-c-red-1)",
  "group scale": "var(--vp-c-green-1)",
  "group offset": "var(--vp-c-purple-1)",
  code: "var(--live-blue)",
  "high code": "var(--vp-c-text-1)",
  unused: "var(--vp-c-text-3)",
};

const props = defineProps<{ study: Study }>();
const chosen = ref(0);
const roles = computed(() => new Set(props.study.bytes.flat().map(({ role }) => role)));

watch(
  () => props.study.original.length,
  (length) => {
    chosen.value = Math.min(chosen.value, length - 1);
  },
);
</script>

<template>
  <div class="pane">
    <h2>One block: {{ study.original.length }} values in {{ study.bytes.length }} bytes</h2>
    <ul class="legend">
      <li v-for="role in roles" :key="role" :style="{ '--role': COLOURS[role] }">{{ role }}</li>
    </ul>
    <div class="bytes mono" role="img" aria-label="The block's bits, coloured by what they store">
      <span v-for="(bits, at) in study.bytes" :key="at" class="byte">
        <span
          v-for="({ set, role, reaches }, place) in bits"
          :key="place"
          :class="{ used: reaches.includes(chosen) }"
          :style="{ '--role': COLOURS[role] }"
          >{{
            Number(set)
          }}</span
        >
      </span>
    </div>
    <label class="value">
      <input v-model.number="chosen" type="range" min="0" :max="study.original.length - 1" aria-label="Value">
      <output>
        The filled bits make value {{ chosen }}: {{ study.original[chosen].toFixed(3) }} is stored as
        <strong>{{ study.decoded[chosen].toFixed(3) }}</strong>
      </output>
    </label>
  </div>
</template>

<style scoped>
.legend {
  display: flex;
  flex-wrap: wrap;
  gap: 0 16px;
}

.legend li::before {
  content: "";
  display: inline-block;
  width: 9px;
  height: 9px;
  margin-right: 6px;
  border-radius: 2px;
  background: var(--role);
}

.bytes {
  display: grid;
  grid-template-columns: repeat(auto-fill, minmax(70px, 1fr));
  gap: 4px 6px;
  font-size: 12px;
  line-height: 18px;
}

.byte {
  display: flex;
  overflow: hidden;
  border-radius: 3px;
  text-align: center;
}

.byte span {
  flex: 1;
  color: var(--role);
  background: color-mix(in srgb, var(--role) 9%, transparent);
}

.byte .used {
  color: var(--vp-c-bg);
  background: var(--role);
}

.value {
  display: grid;
  font-variant-numeric: tabular-nums;
}
</style>
