export { createPlumbline, type PlumblineProvider, type ProviderOptions, plumbline } from "./provider.js";
