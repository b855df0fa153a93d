<script setup lang="ts">
import type { planModel } from "@plumbline/llm";
import { computed, ref, shallowRef, watch } from "vue";
import BackendChoice from "../BackendChoice.vue";
import { formatMegabytes } from "../format.js";
import { tinyModelUrl } from "../tiny-model.js";
import { useWorker } from "../use-worker.js";
import PlanGraph from "./PlanGraph.vue";
import { groupsOf, layerCount, rowsOf } from "./rows.js";
import type { PlanApi } from "./worker.js";

const POLICIES = {
  fast: { numerics: "fast" },
  exact: { numerics: "exact" },
  "fast, f32 head": { activations: "adaptive,lm_head:f32" },
  "fast, f32 decode": { activations: "1=f32;2-=adaptive" },
  "fast, q8_0 cache": { kv: "q8_0" },
} as const;

const { busy, error, run } = useWorker<PlanApi>(
  () => new Worker(new URL("./worker.ts", import.meta.url), { type: "module" }),
);
const files = shallowRef<File[]>([]);
const backend = ref<"gpu" | "cpu">();
const policy = ref<keyof typeof POLICIES>("fast");
const isPrompt = ref(false);
const layer = ref(0);
const dragging = ref(false);
const planned = shallowRef<Awaited<ReturnType<typeof planModel>>>();
const before = shallowRef<typeof planned.value>();

const groupsIn = (result: typeof planned.value): ReturnType<typeof groupsOf> =>
  result ? groupsOf(result.plan, isPrompt.value ? result.plan.limits.tokens : 1) : [];
const groups = computed(() => groupsIn(planned.value));

function open(chosen: FileList | null | undefined): void {
  dragging.value = false;
  if (!chosen?.length) return;
  files.value = [...chosen];
  planned.value = undefined;
  layer.value = 0;
}

watch([files, backend, policy], () => {
  const source = files.value.length > 0 ? files.value : tinyModelUrl();
  run(
    (api) => api.plan(source, { backend: backend.value, ...POLICIES[policy.value] }),
    (result) => {
      before.value = planned.value;
      planned.value = result;
    },
  );
});
</script>

<template>
  <section
    class="live"
    :class="{ dragging }"
    aria-label="Plan viewer"
    :aria-busy="busy"
    @dragover.prevent="dragging = true"
    @dragleave="dragging = false"
    @drop.prevent="open($event.dataTransfer?.files)"
  >
    <div class="controls">
      <BackendChoice v-model="backend" accept-software />
      <label class="field">
        <span>Policy</span>
        <select v-model="policy">
          <option v-for="name in Object.keys(POLICIES)" :key="name">{{ name }}</option>
        </select>
      </label>
      <label class="field">
        <span>Step</span>
        <select v-model="isPrompt">
          <option :value="false">One token</option>
          <option :value="true">A prompt</option>
        </select>
      </label>
      <label class="field">
        <span>Layer</span>
        <select v-model="layer">
          <option v-for="count in layerCount(groups)" :key="count" :value="count - 1">{{ count - 1 }}</option>
        </select>
      </label>
      <label class="button end">
        Drop or choose a GGUF
        <input type="file" class="visually-hidden" multiple @change="open(($event.target as HTMLInputElement).files)">
      </label>
    </div>

    <p v-if="error" class="pane error" role="alert">{{ error }}</p>
    <template v-else-if="planned">
      <div class="pane">
        <h2>{{ files[0]?.name ?? "tiny.gguf, the chat's toy model" }}</h2>
        <dl class="figures">
          <div>
            <dt>nodes</dt>
            <dd>{{ groups.flatMap((group) => group.nodes).length }}</dd>
          </div>
          <div>
            <dt>kernels run</dt>
            <dd>{{ groups.length }}</dd>
          </div>
          <div v-for="(bytes, part) in planned.memory" :key="part">
            <dt>{{ part }}</dt>
            <dd>{{ formatMegabytes(bytes ?? 0) }}</dd>
          </div>
        </dl>
      </div>
      <PlanGraph :groups="rowsOf(groups, layer)" :before="before && rowsOf(groupsIn(before), layer)" />
    </template>
    <p v-else class="pane quiet">Reading the header…</p>
  </section>
</template>

<style scoped>
.dragging {
  outline: 2px dashed var(--vp-c-brand-1);
}
</style>
