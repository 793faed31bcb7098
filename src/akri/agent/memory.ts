import { rmSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { Found } from "../../model/discovered.ts";
import { cannot } from "../../runtime/errors.ts";
import { listDirectory, readText, writeAtomically } from "../../runtime/files.ts";
import { Recipe } from "./recipe.ts";

const VERSION = 1;
const FILE = "served.json";

const Remembered = v.object({
  node: v.string(),
  identity: v.object({ namespace: v.string(), name: v.string(), uid: v.string(), creationTimestamp: v.string() }),
  recipe: Recipe,
  found: v.optional(Found),
  claims: v.array(v.object({ instance: v.string(), slot: v.string(), deviceId: v.optional(v.string()) })),
});

/** What it takes to serve a Configuration without the API server. */
export type Remembered = v.InferOutput<typeof Remembered>;
export type Identity = Remembered["identity"];

/** The directory in which one Configuration keeps what has to outlive a power cut. */
export class Memory {
  readonly directory: string;
  private written?: string;

  constructor(state: string, { namespace, name }: Pick<Identity, "namespace" | "name">) {
    this.directory = join(state, "akri", namespace, name);
  }

  /** A file that cannot be used is named in `faults`, and stays until its Configuration is served again. */
  static recallAll(state: string): { recalled: Remembered[]; faults: string[] } {
    const [recalled, faults]: [Remembered[], string[]] = [[], []];
    const below = (directory: string): string[] => listDirectory(directory).map((name) => join(directory, name));
    for (const directory of below(join(state, "akri")).flatMap(below)) {
      const file = join(directory, FILE);
      try {
        const text = readText(file);
        if (text !== undefined) recalled.push(parse(text));
      } catch (error) {
        faults.push(cannot(`read ${file}`, error).message);
      }
    }
    return { recalled, faults };
  }

  save(content: object): void {
    const text = JSON.stringify({ version: VERSION, ...content });
    if (text === this.written) return;
    const file = join(this.directory, FILE);
    try {
      // A property that the Configuration spells out may be a credential. A Secret's value is never in here.
      writeAtomically(file, text, 0o600);
    } catch (error) {
      throw cannot(`write ${file}`, error);
    }
    this.written = text;
  }

  erase(): void {
    try {
      rmSync(this.directory, { recursive: true, force: true });
    } catch (error) {
      throw cannot(`remove ${this.directory}`, error);
    }
  }
}

function parse(text: string): Remembered {
  let content: { version?: unknown } | null;
  try {
    content = JSON.parse(text);
  } catch {
    throw new Error("it is not JSON");
  }
  if (content?.version !== VERSION) throw new Error(`its format is not version ${VERSION}`);
  const result = v.safeParse(Remembered, content);
  if (!result.success) throw new Error(`${v.getDotPath(result.issues[0])} is damaged`);
  return result.output;
}
