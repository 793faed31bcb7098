import { type Document, isAlias, isMap, isScalar, isSeq, type Node } from "yaml";
import { describe, inputErrors, type KeyPath, nameOf } from "./errors.ts";
import { hintForUnknownKey, type Shape } from "./shape.ts";

/** Limits alias expansion, which can turn a small file into a huge document. */
const MAX_VALUES = 200_000;
const BOOLEANS: Record<string, boolean> = { true: true, yes: true, on: true, false: false, no: false, off: false };

export interface IgnoredKey {
  readonly where: string;
  /** As in `flags.plugin.colour`. */
  readonly name: string;
  readonly advice?: string;
}

/** How to read as Go's decoders do, for the vendors' files. */
export interface LikeGo {
  /** An unknown key is no error, and is reported here. */
  readonly onIgnored: (ignored: IgnoredKey) => void;
  readonly warn: (message: string) => void;
}

/** Converts one parsed YAML document to values of the types that the schema asks for, and records their positions. */
export class DocumentReader {
  readonly errors: string[] = [];
  private readonly offsets = new Map<string, number>();
  private readonly aliases = new Map<Node, Node | undefined>();
  private readonly plain = new Set<string>();
  private values = 0;

  constructor(
    private readonly document: Document,
    private readonly root: Shape,
    private readonly at: (offset: number) => string,
    private readonly likeGo?: LikeGo,
  ) {}

  isPlain(path: KeyPath): boolean {
    return this.plain.has(JSON.stringify(path));
  }

  where(path: KeyPath): string {
    const offset = this.offsets.get(JSON.stringify(path));
    return offset !== undefined || path.length === 0 ? this.at(offset ?? 0) : this.where(path.slice(0, -1));
  }

  read(written: unknown, shape: Shape, path: KeyPath): unknown {
    const node = this.resolve(written, path);
    if (node?.range) this.offsets.set(JSON.stringify(path), node.range[0]);
    if (isScalar(node) && node.type === "PLAIN") this.plain.add(JSON.stringify(path));
    const empty = isEmpty(node);

    switch (shape.type) {
      case "optional":
        return this.read(node, shape.wrapped, path);
      case "union": {
        const option = shape.options.find(({ type }) => (type === "strict_object") === isMap(node));
        return option ? this.read(node, option, path) : this.reject(path, "has the wrong form");
      }
      case "array": {
        const items = isSeq(node) ? node.items : empty ? [] : [node];
        return items.map((item, index) => this.read(item, shape.item, [...path, index]));
      }
      case "strict_object":
      case "record":
        if (!empty && !isMap(node)) return this.reject(path, `expected keys and values, found ${kindOf(node)}`);
        return this.readMap(node, shape, path);
      default:
        if (empty) return this.reject(path, "has no value");
        if (!isScalar(node)) return this.reject(path, `expected a single value, found ${kindOf(node)}`);
        return this.readScalar(String(node.value), shape, path);
    }
  }

  private readScalar(text: string, shape: Shape, path: KeyPath): unknown {
    const found = `found ${JSON.stringify(text.slice(0, 80))}`;
    const word = text.trim().toLowerCase();
    if (shape.type === "number" && this.likeGo && /^0[0-7]+$/.test(word) && this.isPlain(path)) {
      const value = Number.parseInt(word, 8);
      this.likeGo.warn(describe(this.where(path), path, `${word} is read as the octal for ${value}, as by the vendor`));
      return value;
    }
    if (shape.type === "number") {
      return /^[-+]?\d+(\.\d+)?$/.test(word) ? Number(word) : this.reject(path, `expected a number, ${found}`);
    }
    if (shape.type === "boolean") {
      return Object.hasOwn(BOOLEANS, word) ? BOOLEANS[word] : this.reject(path, `expected true or false, ${found}`);
    }
    if (shape.type === "picklist") {
      const option = shape.options.find((candidate) => candidate.toLowerCase() === word);
      return option ?? this.reject(path, `expected one of ${shape.options.join(", ")}; ${found}`);
    }
    return text;
  }

  private readMap(node: Node | undefined, shape: Shape & { type: "strict_object" | "record" }, path: KeyPath): unknown {
    const entries: [string, unknown][] = [];
    const errorsBefore = this.errors.length;
    for (const [typed, { offset, value }] of this.pairsOf(node, path)) {
      const [key, entry] = shape.type === "record" ? [typed, shape.value] : this.entryFor(typed, shape.entries);
      this.offsets.set(JSON.stringify([...path, key]), offset);
      if (!entry) this.unknownKey(key, shape.type === "record" ? [] : Object.keys(shape.entries), path, offset);
      else if (!(this.likeGo && isEmpty(this.resolve(value, path))))
        entries.push([key, this.read(value, entry, [...path, key])]);
    }
    const result = Object.fromEntries(entries);
    // Missing keys are reported only if the map had no other error: a misspelt key would be reported twice.
    if (shape.type === "strict_object" && this.errors.length === errorsBefore) {
      for (const [key, { type }] of Object.entries(shape.entries)) {
        if (type !== "optional" && !(key in result)) this.reject(path, `"${key}" is missing`);
      }
    }
    return result;
  }

  private entryFor(typed: string, entries: Readonly<Record<string, Shape>>): [string, Shape | undefined] {
    const fold = (key: string): string => (this.likeGo ? key.toLowerCase() : key);
    return Object.entries(entries).find(([key]) => fold(key) === fold(typed)) ?? [typed.slice(0, 80), undefined];
  }

  /** A map's own keys, and those it merges in with `<<`. */
  private pairsOf(node: Node | undefined, path: KeyPath, depth = 0): Map<string, { offset: number; value: unknown }> {
    const pairs = new Map<string, { offset: number; value: unknown }>();
    const merged: unknown[] = [];
    if (depth > 20) throw inputErrors([describe(this.where(path), path, "merges nest too deeply")]);
    for (const { key, value } of isMap(node) ? node.items : []) {
      const keyNode = this.resolve(key, path);
      const name = String(isScalar(keyNode) ? keyNode.value : keyNode);
      const offset = keyNode?.range?.[0] ?? 0;
      if (name === "<<") merged.push(...(isSeq(value) ? value.items : [value]));
      else if (pairs.has(name) && !this.likeGo)
        this.errors.push(describe(this.at(offset), path, `"${name}" is given twice`));
      else pairs.set(name, { offset, value });
    }
    for (const source of merged) {
      const map = this.resolve(source, path);
      if (!isMap(map)) this.reject(path, `"<<" needs keys and values, found ${kindOf(map)}`);
      for (const [name, pair] of this.pairsOf(map, path, depth + 1)) if (!pairs.has(name)) pairs.set(name, pair);
    }
    return pairs;
  }

  private resolve(written: unknown, path: KeyPath): Node | undefined {
    if (++this.values > MAX_VALUES) throw inputErrors([`${this.where([])}: more than ${MAX_VALUES} values`]);
    if (!isAlias(written)) return (written as Node | null) ?? undefined;
    if (!this.aliases.has(written)) this.aliases.set(written, written.resolve(this.document));
    const target = this.aliases.get(written);
    const unknown = `there is no anchor &${written.source}; put a value that starts with * in quotes`;
    if (!target) throw inputErrors([describe(this.at(written.range?.[0] ?? 0), path, unknown)]);
    return target;
  }

  private unknownKey(key: string, valid: readonly string[], path: KeyPath, offset: number): void {
    const [where, advice] = [this.at(offset), hintForUnknownKey(key, valid, this.root)];
    if (this.likeGo) this.likeGo.onIgnored({ where, name: nameOf([...path, key]), advice });
    else {
      const message = `unknown key ${JSON.stringify(key)}; ${advice ?? `the keys here are ${valid.join(", ")}`}`;
      this.errors.push(describe(where, path, message));
    }
  }

  private reject(path: KeyPath, message: string): undefined {
    this.errors.push(describe(this.where(path), path, message));
    return undefined;
  }
}

export function isEmpty(node: Node | undefined): boolean {
  return !node || (isScalar(node) && node.type === "PLAIN" && /^(|~|null)$/.test(String(node.value)));
}

function kindOf(node: Node | undefined): string {
  if (isSeq(node)) return "a list";
  return isScalar(node) ? JSON.stringify(String(node.value).slice(0, 80)) : node ? "keys and values" : "nothing";
}
