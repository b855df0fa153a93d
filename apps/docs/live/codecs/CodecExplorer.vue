<script setup lang="ts">
import { BLOCK_FORMATS } from "@plumbline/vocab";
import type { BlockFormat } from "@plumbline/vocab/internal";
import { onMounted, ref, shallowRef, watchEffect } from "vue";
import { useWorker } from "../use-worker.js";
import BlockBits from "./BlockBits.vue";
import ErrorHistogram from "./ErrorHistogram.vue";
import SizeChart from "./SizeChart.vue";
import type { Distribution, Score, Study } from "./study.js";
import type { CodecsApi } from "./worker.js";

const DISTRIBUTIONS: Distribution[] = ["gaussian", "heavy-tailed", "uniform"];

const { busy, error, run } = useWorker<CodecsApi>(
  () => new Worker(new URL("./worker.ts", import.meta.url), { type: "module" }),
);
const format = ref<BlockFormat>("q4_0");
const distribution = ref<Distribution>("gaussian");
const shown = shallowRef<{ study: Study; scores: Score[] }>();

function update(): void {
  run(
    (api) => Promise.all([api.study(format.value, distribution.value), api.scoreAll(distribution.value)]),
    ([study, scores]) => {
      shown.value = { study, scores };
    },
  );
}

onMounted(() => watchEffect(update));
</script>

<template>
  <section class="live" aria-label="Codec explorer" :aria-busy="busy">
    <div class="controls">
      <label class="field">
        <span>Format</span>
        <select v-model="format">
          <option v-for="name in BLOCK_FORMATS" :key="name">{{ name }}</option>
        </select>
      </label>
      <label class="field">
        <span>Values</span>
        <select v-model="distribution">
          <option v-for="name in DISTRIBUTIONS" :key="name">{{ name }}</option>
        </select>
      </label>
      <dl v-if="shown" class="figures end">
        <div>
          <dt>Bits a value</dt>
          <dd>{{ shown.study.bitsPerValue.toFixed(2) }}</dd>
        </div>
        <div>
          <dt>RMS error</dt>
          <dd>{{ (100 * shown.study.error).toPrecision(2) }}%</dd>
        </div>
      </dl>
    </div>
    <p v-if="error" class="pane error" role="alert">{{ error }}</p>
    <template v-else-if="shown">
      <BlockBits :study="shown.study" />
      <div class="columns">
        <ErrorHistogram v-bind="shown.study.histogram" />
        <SizeChart :chosen="shown.study.format" :scores="shown.scores" />
      </div>
    </template>
    <p v-else class="pane quiet">Encoding…</p>
  </section>
</template>
