// The exports of a second module, which has the matmuls of every format outside `COMMON_FORMATS`.

export * from "./generated/more-formats";
export { useDescriptor } from "./records";
