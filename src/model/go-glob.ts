import { compileFnmatch } from "./fnmatch.ts";

const CHARACTER = String.raw`(?:\\.|[^\\\]-])`;
const BRACKET = String.raw`\[(?:\^|(?!\^))(?:${CHARACTER}(?:-${CHARACTER})?)+\]`;
const TOKEN = new RegExp(String.raw`${BRACKET}|\\.|[^\\[]`, "gsu");

/** Whether Go's filepath.Glob accepts the pattern. */
export function isGoGlob(pattern: string): boolean {
  return pattern.split("/").every((segment) => segment.replace(TOKEN, "") === "");
}

/** Compiles one segment of a Go glob. The rules are fnmatch's, except that in brackets `!` and `[:alpha:]` are plain characters. */
export function compileGoGlob(segment: string): (name: string) => boolean {
  const plainInside = (bracket: string): string =>
    bracket.slice(1).replace(/\\.|[![]/gsu, (one) => one.padStart(2, "\\"));
  return compileFnmatch(segment.replace(TOKEN, (token) => (token.startsWith("[") ? `[${plainInside(token)}` : token)));
}
