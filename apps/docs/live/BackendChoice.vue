<script setup lang="ts">
import { type GpuReport, inspectGpu } from "@plumbline/executor";
import { computed, onMounted, ref } from "vue";

const props = defineProps<{ disabled?: boolean; acceptSoftware?: boolean }>();
/** Undefined until the browser has said whether it has an adapter. */
const backend = defineModel<"gpu" | "cpu">();
const report = ref<GpuReport>();

const gpuLabel = computed(() => {
  const adapter = report.value?.adapter;
  if (!adapter) return "GPU (no WebGPU here)";
  return adapter.software ? "GPU (software)" : "GPU";
});

onMounted(async () => {
  report.value = await inspectGpu();
  const { adapter } = report.value;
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
