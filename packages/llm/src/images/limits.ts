/** A 108-megapixel photo fits. */
export const MAX_PIXELS = 120_000_000;
/** JPEG and GIF can state no more, and browsers decode no more. */
export const MAX_SIDE = 65_535;
export const MAX_FILE_BYTES = 256 * 2 ** 20;
/** In one chat. */
export const MAX_IMAGES = 100;
