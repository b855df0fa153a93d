<script setup lang="ts">
import { onMounted, ref, shallowRef, watch } from "vue";
import { useWorker } from "../use-worker.js";
import product from "./programs/product.ts?raw";
import race from "./programs/race.ts?raw";
import softmax from "./programs/softmax.ts?raw";
import type { Outcome, PlaygroundApi } from "./worker.js";

const PRESETS = { Softmax: softmax, "A 4-bit product": product, "A race": race };

const { busy, error, run, terminate } = useWorker<PlaygroundApi>(
  () => new Worker(new URL("./worker.ts", import.meta.url), { type: "module" }),
);
const preset = ref<keyof typeof PRESETS>("Softmax");
const source = ref(softmax);
const outcome = shallowRef<Outcome>();

function start(): void {
  // The last program may never end.
  if (busy.value) terminate();
  outcome.value = undefined;
  run(
    (api) => api.run(source.value),
    (result) => {
      outcome.value = result;
    },
  );
}

watch(preset, (name) => {
  source.value = PRESETS[name];
  start();
});
onMounted(start);
</script>

<template>
  <section class="live" aria-label="Kernel playground" :aria-busy="busy">
    <div class="controls">
      <label class="field">
        <span>Start from</span>
        <select v-model="preset">
          <option v-for="name in Object.keys(PRESETS)" :key="name">{{ name }}</option>
        </select>
      </label>
      <button type="button" class="primary end" @click="start">Run</button>
    </div>
    <textarea
      v-model="source"
      class="mono"
      aria-label="Program"
      :rows="source.split('\n').length"
      wrap="off"
      spellcheck="false"
      autocapitalize="off"
      @keydown.enter.ctrl.prevent="start"
      @keydown.enter.meta.prevent="start"
    />
    <p v-if="error" class="pane error" role="alert">{{ error }}</p>
    <p v-else-if="!outcome" class="pane quiet">Running…</p>
    <template v-else>
      <p class="pane" :class="outcome.verdict.ok ? 'good' : 'error'" role="status">{{ outcome.verdict.text }}</p>
      <div class="columns">
        <div class="pane">
          <h2>WGSL</h2>
          <pre class="mono" tabindex="0">{{ outcome.wgsl }}</pre>
        </div>
        <div>
          <table class="mono">
            <thead>
              <tr>
                <th>output</th>
                <th v-for="name in outcome.backends" :key="name">{{ name }}</th>
              </tr>
            </thead>
            <tbody>
              <tr v-for="{ place, values } in outcome.rows" :key="place">
                <td class="quiet">{{ place }}</td>
                <td v-for="(value, index) in values" :key="index" :class="{ differs: value !== values[0] }">
                  {{ value }}
                </td>
              </tr>
            </tbody>
          </table>
        </div>
      </div>
    </template>
  </section>
</template>

<style scoped>
textarea {
  display: block;
  width: 100%;
  padding: 16px;
  border: 0;
  border-bottom: 1px solid var(--vp-c-divider);
  background: none;
  line-height: 1.6;
  outline-offset: -2px;
}

pre {
  margin: 0;
  overflow-x: auto;
  font-size: 12px;
}

.differs {
  color: var(--vp-c-brand-1);
  font-weight: 600;
}
</style>
