type Validation<Output> =
  | { readonly value: Output; readonly issues?: undefined }
  | { readonly issues: readonly { readonly message: string }[] };

/** What is used of a Standard Schema (standardschema.dev), such as Zod's. It must be able to give its JSON Schema. */
export interface StandardSchema<Output = unknown> {
  readonly "~standard": {
    readonly vendor: string;
    readonly types?: { readonly output: Output } | undefined;
    readonly validate: (value: unknown) => Validation<Output> | Promise<Validation<Output>>;
    readonly jsonSchema?: { readonly input: (options: { readonly target: "draft-2020-12" }) => object };
  };
}

/** A Standard Schema, which gives the result its type, or a JSON Schema. */
export type Schema<Output = unknown> = StandardSchema<Output> | (object & { readonly "~standard"?: undefined });
