<script setup lang="ts">
defineProps<{ label: string; canStart: boolean; canStop: boolean }>();
defineEmits<{ start: []; stop: [] }>();
</script>

<!-- Two buttons, since one that changed its job would take a double click for both. `disabled` would drop the focus. -->
<template>
  <span class="start-stop">
    <button type="button" class="primary" :aria-disabled="!canStart" @click="canStart && $emit('start')">
      {{ label }}
    </button>
    <button type="button" :aria-disabled="!canStop" @click="canStop && $emit('stop')">Stop</button>
  </span>
</template>

<style scoped>
.start-stop {
  display: flex;
  flex: none;
  gap: 8px;
}
</style>
