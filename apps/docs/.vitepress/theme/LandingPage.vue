<script setup lang="ts">
import { withBase } from "vitepress";
import LiveChat from "../../live/chat/LiveChat.vue";
</script>

<template>
  <main class="landing vp-doc">
    <section class="hero">
      <div class="pitch">
        <img class="bob" :src="withBase('/logo.svg')" alt="">
        <h1>Language models that run true.</h1>
        <p class="lede">
          Plumbline is a TypeScript library that runs language models in Node and in the browser, on WebGPU or the CPU.
          It checks its results on your own GPU, and finishes the answer if that GPU dies.
        </p>
        <p class="actions">
          <a class="main" :href="withBase('/guide/start.html')">Get started</a>
          <a :href="withBase('/internals/architecture.html')">How it works</a>
        </p>
      </div>
      <LiveChat />
    </section>
    <section class="claims"><slot name="claims" /></section>
    <section class="usage">
      <div><slot /></div>
      <div><slot name="code" /></div>
    </section>
    <section class="more"><slot name="more" /></section>
  </main>
</template>
