import * as v from "valibot";
import { type Document, LineCounter, parseAllDocuments } from "yaml";
import { messageOf } from "../runtime/errors.ts";
import { DocumentReader, isEmpty, type LikeGo } from "./document-reader.ts";
import { describe, inputErrors, type KeyPath, nameOf } from "./errors.ts";
import { shapeOf } from "./shape.ts";
import { refuseDeepNesting, stripPasteArtifacts } from "./text-file.ts";

/** Hints for common syntax errors, matched against the line or the parser's message, which names no cause. */
const SYNTAX_HINTS: readonly [RegExp, string][] = [
  [/(^\s*|[,{[] )\/[/*]/, "a comment starts with #, in JSON too"],
  [/^[ -]*\w+:\S/, "put a space after the colon"],
  [/^Missing , or : between flow sequence items/, "within [ ], put a value that has { or [ in single quotes"],
  [/^Sequence item without - indicator|must start at the same column/, "check the indentation"],
];

export interface Located<T> {
  readonly value: T;
  /** `file:line:column` of the value at a path, or of the nearest one around it. */
  where(path: KeyPath): string;
  /** Whether the value at a path was written without quotes. */
  isPlain(path: KeyPath): boolean;
}

export interface ReadOptions {
  /**
   * Reads as Go's decoders do, for the vendors' files: the first document alone, keys in any case, the last of a
   * repeated key, an empty value as none, and a number with a leading zero as octal.
   */
  readonly likeGo?: LikeGo;
  /** Reads only the schema's keys, and ignores syntax errors and all other keys. */
  readonly salvage?: boolean;
  /** The text was converted from another format, so errors leave out its line numbers. */
  readonly converted?: boolean;
}

/** The name under which `onIgnored` reports a document after the first. */
export const LATER_DOCUMENTS = "what follows ---";

/**
 * Reads each document of a YAML or JSON text. Types come from the schema, not from YAML's rules: where a string is
 * expected, `0403` and `no` are strings, and a single value counts as a list of one. Throws all errors with their
 * positions.
 */
export function readYaml<Schema extends v.GenericSchema>(
  file: string,
  text: string,
  schema: Schema,
  { likeGo, salvage, converted }: ReadOptions = {},
): Located<v.InferOutput<Schema>>[] {
  try {
    refuseDeepNesting(text);
  } catch (error) {
    throw inputErrors([`${file}:1:1: ${messageOf(error)}`]);
  }
  const lines = new LineCounter();
  const at = (offset: number): string =>
    converted ? file : `${file}:${lines.linePos(offset).line}:${lines.linePos(offset).col}`;
  // DocumentReader checks for repeated keys, because the parser's check takes quadratic time.
  const options = { lineCounter: lines, prettyErrors: false, schema: "failsafe", uniqueKeys: false };
  const source = stripPasteArtifacts(text);
  const documents = [...parseAllDocuments(source, options)];
  for (const { contents } of likeGo ? documents.splice(1) : []) {
    if (contents && !isEmpty(contents)) {
      likeGo?.onIgnored({
        where: at(contents.range[0]),
        name: LATER_DOCUMENTS,
        advice: "only the first document is read",
      });
    }
  }

  return documents.map((document) => {
    if (!salvage) refuseBadSyntax(document, source, at);
    const reader = new DocumentReader(document, shapeOf(schema), at, salvage ? { onIgnored() {}, warn() {} } : likeGo);
    const plain = reader.read(document.contents, shapeOf(schema), []);
    if (reader.errors.length > 0) throw inputErrors(reader.errors);
    const result = v.safeParse(schema, plain, { abortPipeEarly: true });
    if (result.success) {
      const where = (path: KeyPath): string => (converted ? `${file}: ${nameOf(path)}` : reader.where(path));
      return { value: result.output, where, isPlain: (path) => reader.isPlain(path) };
    }
    throw inputErrors(
      result.issues.map(({ path = [], message, input }) => {
        const keys = path.map(({ key }) => key as string | number);
        const hint = typeof input === "string" && /[\u2018-\u201e]/.test(input) ? "; use straight quotes" : "";
        return describe(reader.where(keys), keys, message + hint);
      }),
    );
  });
}

/** Throws only the first syntax error, since it usually causes the later ones. */
function refuseBadSyntax({ errors, warnings }: Document, text: string, at: (offset: number) => string): void {
  const [broken] = [...errors, ...warnings.filter(({ code }) => code === "BAD_ALIAS")];
  if (!broken) return;
  const [offset] = broken.pos;
  const [line] = text.slice(text.lastIndexOf("\n", offset) + 1).split("\n", 1);
  const [, hint] = SYNTAX_HINTS.find(([pattern]) => pattern.test(line ?? "") || pattern.test(broken.message)) ?? [];
  throw inputErrors([`${at(offset)}: ${broken.message}${hint ? `; ${hint}` : ""}`]);
}
