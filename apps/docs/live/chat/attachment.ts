/** An image that the reader added. It is text, so that it is saved with the conversation. */
export interface Attachment {
  readonly name: string;
  /** A JPEG, as a `data:` URL. */
  readonly url: string;
}

/** All that the chat's model looks at, and small enough that the tab's storage holds a few dozen. */
const LONGEST_SIDE = 1024;
export const MAX_ATTACHMENTS = 4;

export async function attachmentOf(file: File): Promise<Attachment> {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can read. Try a PNG, JPEG, WebP or GIF.`);
  });
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const context = canvas.getContext("2d") as CanvasRenderingContext2D;
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return { name: file.name, url: canvas.toDataURL("image/jpeg", 0.9) };
}

export function bytesOf({ url }: Attachment): Uint8Array {
  return Uint8Array.from(atob(url.slice(url.indexOf(",") + 1)), (byte) => byte.charCodeAt(0));
}
