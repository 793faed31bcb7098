import * as v from "valibot";

export const NvidiaSchema = v.strictObject({});

export type NvidiaSettings = v.InferOutput<typeof NvidiaSchema>;
