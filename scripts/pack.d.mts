export function pack(bytes: Uint8Array): string;
export function packAfter(earlier: Uint8Array, bytes: Uint8Array): string;
