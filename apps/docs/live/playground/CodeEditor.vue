<script setup lang="ts">
import { onMounted, onUnmounted, ref, shallowRef, useTemplateRef, watchEffect } from "vue";
import type { Editor } from "./editor.js";
import type { Problem } from "./evaluate.js";

const props = defineProps<{ problem?: Problem }>();
const emit = defineEmits<{ run: [] }>();
const text = defineModel<string>({ required: true });
const parent = useTemplateRef("parent");
const editor = shallowRef<Editor>();
const failed = ref(false);

function onEdit(edited: string): void {
  text.value = edited;
}

onMounted(async () => {
  const library = await import("./editor.js").catch(() => undefined);
  failed.value = !library;
  if (parent.value)
    editor.value = library?.createEditor(parent.value, text.value, { onEdit, onRun: () => emit("run") });
});
onUnmounted(() => editor.value?.destroy());
watchEffect(() => editor.value?.setText(text.value));
watchEffect(() => editor.value?.mark(props.problem));
</script>

<template>
  <div class="editor">
    <p v-if="failed" class="pane error" role="alert">The editor did not load. Check the connection, and reload.</p>
    <pre v-if="!editor" class="mono">{{ text }}</pre>
    <div ref="parent" />
  </div>
</template>

<style scoped>
.editor {
  border-bottom: 1px solid var(--vp-c-divider);
}

pre {
  margin: 0;
  padding: 4px 40px;
  overflow-x: auto;
  font-size: 13px;
  line-height: 1.6;
}
</style>
