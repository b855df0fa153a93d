import type { Store } from "./store.js";

const CACHE_NAME = "plumbline-verdicts";

/** The Cache API wants a URL. Nothing is ever fetched from it. */
function urlOf(name: string): string {
  return `https://plumbline.invalid/${name}`;
}

/** On the Cache API, which workers have too. */
export const store: Store = {
  async read(name) {
    const cache = await caches.open(CACHE_NAME);
    return (await cache.match(urlOf(name)))?.text();
  },

  async write(name, text) {
    const cache = await caches.open(CACHE_NAME);
    await cache.put(urlOf(name), new Response(text));
  },
};
