<script setup lang="ts">
import { computed, watch } from "vue";
import { useGpu } from "./use-gpu.js";

const props = defineProps<{ disabled?: boolean; acceptSoftware?: boolean }>();
/** Undefined until the browser has said whether it has an adapter. */
const backend = defineModel<"gpu" | "cpu">();
const report = useGpu();

const gpuLabel = computed(() => {
  const adapter = report.value?.adapter;
  if (!adapter) return "GPU (none)";
  return adapter.software ? "GPU (software)" : "GPU";
});

watch(report, () => {
  const adapter = report.value?.adapter;
  backend.value = adapter && (props.acceptSoftware || !adapter.software) ? "gpu" : "cpu";
});
</script>

<template>
  <label class="field">
    <span>Backend</span>
    <select v-model="backend" :disabled="disabled || !report">
      <option value="gpu" :disabled="!report?.adapter">{{ gpuLabel }}</option>
      <option value="cpu">CPU</option>
    </select>
  </label>
</template>
