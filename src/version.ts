import { version } from "../package.json";

/** Filled in by scripts/compile.ts. */
declare const BUILD_COMMIT: string | undefined;

export const VERSION: string = version;

export const COMMIT: string = typeof BUILD_COMMIT === "string" ? BUILD_COMMIT : "unknown";
