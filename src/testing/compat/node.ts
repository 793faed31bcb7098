import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";
import { StandInKubelet } from "../../standin/kubelet.ts";
import { ApiServer } from "./api-server.ts";
import { readTree, type Tree, writeTree } from "./tree.ts";

/** The values that differ from run to run, and sentences meant for people, which any release may reword. */
const VOLATILE = {
  number: ["pid"],
  string: ["version", "since", "at", "message", "reason", "cause", "fix", "podResourcesError"],
  object: ["about", "notes", "errors"],
};

/** Lists that may be in the order in which their items turned up. */
const UNORDERED = ["resources", "akri", "instances", "findings"];

function freePort(): string {
  using server = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data() {} } });
  return String(server.port);
}

/** A scratch node on which one build runs, as a process: the release's inputs, a stand-in kubelet and an API server. */
export class CompatNode {
  readonly root = mkdtempSync("/tmp/dpd-");
  readonly port = freePort();
  readonly kubelet = new StandInKubelet(join(this.root, "kubelet"));
  readonly api = new ApiServer();
  readonly scenario;
  /** Of the processes that are meant to keep running. */
  log = "";
  private readonly cleanUps = new AsyncDisposableStack();

  /** `release` is the folder whose inputs are laid out, together with the `trees`. */
  constructor(
    private readonly executable: string,
    release: string,
    ...trees: Tree[]
  ) {
    this.defer(() => rmSync(this.root, { recursive: true, force: true }));
    this.defer(() => this.api.stop());
    this.defer(() => this.kubelet.stop());
    const kubeconfig = {
      "current-context": "test",
      contexts: [{ name: "test", context: { cluster: "test" } }],
      clusters: [{ name: "test", cluster: { server: this.api.url } }],
    };
    const own = {
      kubeconfig: { text: JSON.stringify(kubeconfig), mode: "600" },
      // The machine has the cpuid module, without which its isolated CPUs are reported as unusable.
      "dev/cpu/2/cpuid": { text: "", mode: "600" },
    };
    for (const tree of [own, readTree(join(release, "inputs")), ...trees]) writeTree(this.root, this.expand(tree));
    this.scenario = parse(readFileSync(this.path("scenario.yaml"), "utf8"));
  }

  [Symbol.asyncDispose]() {
    return this.cleanUps.disposeAsync();
  }

  defer(cleanUp) {
    this.cleanUps.defer(cleanUp);
  }

  path(...parts: string[]): string {
    return join(this.root, ...parts);
  }

  /** Puts this node's directory and port in the place of $ROOT and $PORT. */
  expand<T>(value: T): T {
    return JSON.parse(JSON.stringify(value).replaceAll("$ROOT", this.root).replaceAll("$PORT", this.port));
  }

  /** The reverse of `expand`. */
  contract<T>(value: T): T {
    const text = JSON.stringify(value).replaceAll(this.root, "$ROOT");
    return JSON.parse(text.replaceAll(`127.0.0.1:${this.port}`, "127.0.0.1:$PORT"));
  }

  /** As `contract`, and of what is volatile keeps only the type. */
  normalise(value) {
    const text = JSON.stringify(this.contract(value), (key, part) => {
      if (VOLATILE[typeof part]?.includes(key)) return `<${Array.isArray(part) ? "list" : typeof part}>`;
      if (!UNORDERED.includes(key) || !Array.isArray(part)) return part;
      const nameOf = (item): string => item.name ?? (item.code ? `${item.resource} ${item.code}` : item);
      return part.toSorted((one, other) => (nameOf(one) < nameOf(other) ? -1 : 1));
    });
    return JSON.parse(
      text
        .replace(/nvidia-device-plugin_[\da-f-]{36}/g, "nvidia-device-plugin_<uuid>")
        .replace(/dpd-[\da-f]{6}\.sock/g, "dpd-<random>.sock"),
    );
  }

  /** Runs a command line to its end. */
  async run(line: string) {
    const child = this.spawn(line);
    const [status, stdout] = await Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
    return { status, stdout };
  }

  /** Starts a command line that keeps running, and gives the function that stops it. */
  start(line: string): () => Promise<number> {
    const child = this.spawn(line);
    void (async () => {
      for await (const text of child.stderr.pipeThrough(new TextDecoderStream())) this.log += text;
    })();
    return () => {
      child.kill("SIGTERM");
      return child.exited;
    };
  }

  /** The words are split at spaces, and those of the form NAME=VALUE are variables. */
  private spawn(line: string) {
    const { variables = [], args = [] } = Object.groupBy(line.split(" "), (word) =>
      /^[A-Z_]+=/.test(word) ? "variables" : "args",
    );
    const env = {
      PATH: process.env.PATH,
      DEVPLUGD_CONFIG: this.path("etc/config.yaml"),
      ...Object.fromEntries(variables.map((word) => word.split("="))),
    };
    const child = Bun.spawn([this.executable, ...args], { cwd: this.root, env, stdout: "pipe", stderr: "pipe" });
    this.defer(() => {
      child.kill("SIGKILL");
      return child.exited;
    });
    return child;
  }
}
