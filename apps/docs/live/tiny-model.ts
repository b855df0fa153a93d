import { withBase } from "vitepress";

export function tinyModelUrl(): string {
  return new URL(withBase("/tiny.gguf"), location.href).href;
}
