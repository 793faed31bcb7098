import { resolve } from "node:path";
import * as v from "valibot";
import { type Clock, within } from "../runtime/clock.ts";
import { cannot } from "../runtime/errors.ts";
import { abortable } from "./abortable.ts";
import { checkedIdentity, type Identity } from "./identity.ts";
import type { Exec } from "./kubeconfig.ts";

/** Longer than a request's deadline: a slow plugin's answer still serves the retry. */
const DEADLINE_MS = 30_000;
/** How long to wait for the output to end after the plugin has exited. A child of the plugin may keep it open. */
const DRAIN_MS = 500;
const MAX_OUTPUT_BYTES = 2 ** 20;
const MAX_QUOTED_LENGTH = 500;

const text = v.nullish(v.string());
const ExecCredential = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
    status: v.object({ token: text, clientCertificateData: text, clientKeyData: text, expirationTimestamp: text }),
  }),
);

/** A kubeconfig's credential plugin. Requests share one run, and its answer is kept until it expires or is refused. */
export class ExecPlugin {
  private readonly command: string;
  private cached?: { readonly identity: Identity; readonly expiresAt: number };
  private running?: Promise<Identity>;

  constructor(
    private readonly exec: Exec,
    directory: string,
    private readonly clock: Clock,
  ) {
    this.command = exec.command.includes("/") ? resolve(directory, exec.command) : exec.command;
  }

  /** `cluster` is sent if the plugin has `provideClusterInfo`. The signal ends this caller's wait, not the run. */
  async identity(cluster: object, signal: AbortSignal | undefined): Promise<Identity> {
    if (this.cached && Date.now() < this.cached.expiresAt) return this.cached.identity;
    this.running ??= this.refresh(cluster).finally(() => {
      this.running = undefined;
    });
    return abortable(this.running, signal).catch((error: unknown) => {
      throw cannot(`get credentials from ${this.command}`, error);
    });
  }

  /** A late refusal of an earlier answer leaves the present one alone. */
  rejected({ token, cert }: Identity): void {
    const present = this.cached?.identity;
    if (token === present?.token && cert === present?.cert) this.cached = undefined;
  }

  private async refresh(cluster: object): Promise<Identity> {
    const { apiVersion, args, env, provideClusterInfo } = this.exec;
    const spec = { interactive: false, cluster: provideClusterInfo ? cluster : undefined };
    const variables = {
      ...process.env,
      ...Object.fromEntries(env.map(({ name, value }) => [name, value])),
      KUBERNETES_EXEC_INFO: JSON.stringify({ apiVersion, kind: "ExecCredential", spec }),
    };
    // The output holds secrets, so no error quotes it.
    const parsed = v.safeParse(ExecCredential, await run([this.command, ...args], variables, this.clock));
    if (!parsed.success) throw new Error("its output is not an ExecCredential in JSON");
    const { token, clientCertificateData, clientKeyData, expirationTimestamp } = parsed.output.status;
    const identity = checkedIdentity(token, clientCertificateData, clientKeyData);
    if (!identity.token && !identity.cert) throw new Error("it gave neither a token nor a client certificate");
    this.cached = { identity, expiresAt: expirationTimestamp ? Date.parse(expirationTimestamp) : Infinity };
    return identity;
  }
}

/** Returns a command's output. If it fails, hangs or outlives this process, its whole process group is killed. */
async function run(command: string[], env: NodeJS.ProcessEnv, clock: Clock): Promise<string> {
  const child = Bun.spawn(command, { env, stdio: ["ignore", "pipe", "pipe"], detached: true });
  const killGroup = (): void => {
    try {
      process.kill(-child.pid, "SIGKILL");
    } catch {
      // Every process of the group has already ended.
    }
  };
  const stopping = new AbortController();
  const cancel = clock.after(DEADLINE_MS, () =>
    stopping.abort(new Error(`it was killed after ${DEADLINE_MS / 1000} s`)),
  );
  const [stdout, stderr] = [collect(child.stdout, stopping), collect(child.stderr, stopping)];
  process.once("exit", killGroup);
  try {
    const status = await abortable(child.exited, stopping.signal);
    await within<unknown>(clock, DRAIN_MS, Promise.all([stdout.ended, stderr.ended]), () => {});
    if (status === 0) return stdout.text();
    const ending = child.signalCode ? `it was ended by ${child.signalCode}` : `it exited with status ${status}`;
    throw new Error([ending, stderr.text().trim().slice(-MAX_QUOTED_LENGTH)].filter(Boolean).join(": "));
  } catch (error) {
    killGroup();
    throw error;
  } finally {
    cancel();
    stopping.abort();
    process.off("exit", killGroup);
  }
}

/** Reads a stream until it ends or `stopping` aborts. Too much output aborts it. */
function collect(stream: ReadableStream, stopping: AbortController): { ended: Promise<void>; text: () => string } {
  const chunks: Uint8Array[] = [];
  let size = 0;
  const write = (chunk: Uint8Array): void => {
    chunks.push(chunk);
    size += chunk.length;
    if (size > MAX_OUTPUT_BYTES) stopping.abort(new Error(`it printed more than ${MAX_OUTPUT_BYTES / 2 ** 20} MiB`));
  };
  const ended = stream.pipeTo(new WritableStream({ write }), { signal: stopping.signal }).catch(() => {});
  return { ended, text: () => Buffer.concat(chunks).toString() };
}
