<script setup lang="ts">
import type { planModel } from "@plumbline/llm";
import { computed, ref, shallowRef, watch } from "vue";
import BackendChoice from "../BackendChoice.vue";
import { formatBytes } from "../format.js";
import { tinyModelUrl } from "../tiny-model.js";
import { useWorker } from "../use-worker.js";
import { changesOf, describeChanges } from "./changes.js";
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
/** A plan, the kind of step that is shown of it, and the settings that gave both. */
interface View {
  readonly planned: Awaited<ReturnType<typeof planModel>>;
  readonly groups: ReturnType<typeof groupsOf>;
  readonly settings: string;
}
const view = shallowRef<View>();
const before = shallowRef<View>();

const rows = computed(() => rowsOf(view.value?.groups ?? [], layer.value));
const changes = computed(() => before.value && changesOf(rowsOf(before.value.groups, layer.value), rows.value));

function show(chosen: File[]): void {
  files.value = chosen;
  view.value = undefined;
  layer.value = 0;
}

function open(chosen: FileList | null | undefined): void {
  dragging.value = false;
  if (chosen?.length) show([...chosen]);
}

function choose({ target }: Event): void {
  const input = target as HTMLInputElement;
  open(input.files);
  // Otherwise the browser would say nothing when the same file is chosen again.
  input.value = "";
}

watch([files, backend, policy, isPrompt], () => {
  const source = files.value.length > 0 ? files.value : tinyModelUrl();
  const settings = [backend.value?.toUpperCase(), policy.value, isPrompt.value ? "a prompt" : "one token"].join(" · ");
  run(
    (api) => api.plan(source, { backend: backend.value, ...POLICIES[policy.value] }),
    (planned) => {
      before.value = view.value;
      view.value = {
        planned,
        groups: groupsOf(planned.plan, isPrompt.value ? planned.plan.limits.tokens : 1),
        settings,
      };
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
          <option v-for="count in layerCount(view?.groups ?? [])" :key="count" :value="count - 1">
            {{ count - 1 }}
          </option>
        </select>
      </label>
      <label class="button end">
        Drop or choose a GGUF
        <input type="file" class="visually-hidden" multiple @change="choose">
      </label>
      <button v-if="files.length > 0" type="button" @click="show([])">Back to the bundled model</button>
    </div>

    <p v-if="error" class="pane error" role="alert">{{ error }}</p>
    <template v-else-if="view">
      <div class="pane">
        <h2>{{ files[0]?.name ?? "tiny.gguf, the chat's toy model" }}</h2>
        <dl class="figures">
          <div>
            <dt>nodes</dt>
            <dd>{{ view.groups.flatMap((group) => group.nodes).length }}</dd>
          </div>
          <div>
            <dt>kernels run</dt>
            <dd>{{ view.groups.length }}</dd>
          </div>
          <div v-for="(bytes, part) in view.planned.memory" :key="part">
            <dt>{{ part }}</dt>
            <dd>{{ formatBytes(bytes ?? 0) }}</dd>
          </div>
        </dl>
        <p v-if="changes" role="status">
          In this layer, compared with {{ before?.settings }}: {{ describeChanges(changes) }}.
        </p>
      </div>
      <PlanGraph :groups="rows" :changes="changes" />
    </template>
    <p v-else class="pane quiet">Reading the header…</p>
  </section>
</template>

<style scoped>
.dragging {
  outline: 2px dashed var(--vp-c-brand-1);
}
</style>
