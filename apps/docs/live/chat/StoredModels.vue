<script setup lang="ts">
import { onMounted, ref, watch } from "vue";
import { formatBytes, messageOf } from "../format.js";
import type { StoredModel } from "./stored.js";

const props = defineProps<{ busy: boolean; unload: () => Promise<void> }>();
const models = ref<StoredModel[]>([]);
const error = ref<string>();

async function refresh(): Promise<void> {
  const { storedModels } = await import("./stored.js");
  models.value = await storedModels();
}

async function remove({ cacheName }: StoredModel): Promise<void> {
  error.value = undefined;
  // The row goes at once, so that a second click finds nothing to remove.
  models.value = models.value.filter((model) => model.cacheName !== cacheName);
  try {
    // A loaded model reads its file again if it leaves the GPU.
    await props.unload();
    await (await import("./stored.js")).removeCachedModel(cacheName);
  } catch (cause) {
    error.value = messageOf(cause);
  }
  await refresh();
}

onMounted(refresh);
watch(() => props.busy, refresh);
</script>

<template>
  <p v-for="model in models" :key="model.cacheName" class="small-print stored">
    {{ model.name }} takes {{ formatBytes(model.bytes) }} in this browser.
    <button
      type="button"
      class="link"
      :aria-label="`Remove ${model.name}`"
      :disabled="busy"
      @click="$event.detail < 2 && remove(model)"
    >
      Remove
    </button>
  </p>
  <p v-if="error" class="small-print error" role="alert">{{ error }}</p>
</template>
