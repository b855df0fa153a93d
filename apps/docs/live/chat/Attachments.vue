<script setup lang="ts">
import type { Attachment } from "./attachment.js";

defineProps<{ images: readonly Attachment[]; removable?: boolean }>();
defineEmits<{ remove: [index: number] }>();
</script>

<template>
  <div v-if="images.length > 0" class="attachments">
    <div v-for="({ name, url }, index) in images" :key="index" class="attachment">
      <img :src="url" :alt="name">
      <button
        v-if="removable"
        type="button"
        class="link"
        :aria-label="`Remove ${name}`"
        @click="$event.detail < 2 && $emit('remove', index)"
      >
        Remove
      </button>
    </div>
  </div>
</template>

<style scoped>
.attachments {
  display: flex;
  flex: none;
  flex-wrap: wrap;
  gap: 8px;
}

.attachment {
  display: grid;
  justify-items: center;
  font-size: 13px;
}

img {
  width: 96px;
  height: 72px;
  margin: 0;
  border: 1px solid var(--vp-c-divider);
  border-radius: 8px;
  object-fit: contain;
}
</style>
