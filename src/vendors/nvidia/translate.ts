import type { Translate } from "../vendor.ts";

export const translate: Translate = () => ({ config: {}, warnings: [] });
