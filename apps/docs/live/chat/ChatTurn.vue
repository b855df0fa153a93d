<script setup lang="ts">
import { computed } from "vue";
import Attachments from "./Attachments.vue";
import { endingOf, fallbackOf, type Turn } from "./turn.js";

const props = defineProps<{ turn: Turn; writing: boolean; canRetry: boolean }>();
defineEmits<{ retry: [] }>();
const notes = computed(() => [fallbackOf(props.turn), !props.writing && endingOf(props.turn)].filter(Boolean));
</script>

<template>
  <Attachments class="shown" :images="turn.images ?? []" />
  <p v-if="turn.question" class="question">{{ turn.question }}</p>
  <p v-if="turn.answer" class="answer">
    <span>{{ turn.answer.slice(0, turn.destroyedAt) }}</span>
    <template v-if="turn.destroyedAt !== undefined">
      <mark>device destroyed</mark>
      <span>{{ turn.answer.slice(turn.destroyedAt) }}</span>
    </template>
  </p>
  <p v-for="(note, index) in notes" :key="index" class="note quiet">{{ note }}</p>
  <p v-if="turn.error" class="error" role="alert">{{ turn.error }}</p>
  <button v-if="canRetry && !turn.ending" type="button" @click="$emit('retry')">Retry</button>
</template>

<style scoped>
.question,
.answer {
  overflow-wrap: anywhere;
  white-space: pre-wrap;
}

.question {
  align-self: flex-end;
  max-width: 85%;
  padding: 6px 12px;
  border-radius: 12px 12px 2px;
  background: var(--vp-c-default-soft);
}

.shown {
  justify-content: flex-end;
}

mark {
  margin: 0 2px 0 6px;
  padding: 2px 6px;
  border-radius: 4px;
  color: var(--vp-c-brand-1);
  background: var(--vp-c-brand-soft);
  font: 500 12px var(--vp-font-family-mono);
  white-space: nowrap;
}

.note {
  padding-left: 10px;
  border-left: 2px solid var(--vp-c-brand-2);
  font-size: 13px;
}

button {
  flex: none;
  align-self: flex-start;
}
</style>
