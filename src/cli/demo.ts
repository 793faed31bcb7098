import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { stringify } from "yaml";
import { systemClock, within } from "../runtime/clock.ts";
import { listDirectory, stat } from "../runtime/files.ts";
import { selfCommand } from "../runtime/self.ts";
import { count, some } from "../runtime/text.ts";
import { StandInKubelet } from "../standin/kubelet.ts";
import { type ExitStatus, print } from "./output.ts";

const STEP_LIMIT_MS = 20_000;
/** A longer TMPDIR would push the sockets' paths over the kernel's limit of 107 bytes. */
const MAX_TMPDIR_LENGTH = 30;

const CANDIDATES = [
  { name: "example.com/fuse", paths: ["/dev/fuse"], replicas: 3 },
  { name: "example.com/kvm", paths: ["/dev/kvm"], replicas: 3 },
  { name: "example.com/tun", paths: ["/dev/net/tun"], replicas: 3 },
  { name: "example.com/random", paths: ["/dev/random", "/dev/urandom"] },
];

export async function demo(): Promise<ExitStatus> {
  const directory = mkdtempSync(join(tmpdir().length > MAX_TMPDIR_LENGTH ? "/tmp" : tmpdir(), "devplugd-"));
  const kubelet = new StandInKubelet(join(directory, "kubelet"));
  const resources = CANDIDATES.filter(({ paths }) => paths.some((path) => stat(path)?.isCharacterDevice()));
  const names = resources.map(({ name }) => name);
  const config = join(directory, "config.yaml");
  const directories = { state: join(directory, "state"), runtime: join(directory, "run") };
  writeFileSync(config, stringify({ resources, kubelet: kubelet.settings, directories, log: { level: "error" } }));

  print("1. The agent starts with this config, before there is any kubelet.", "");
  print(...stringify({ resources }).replace(/^/gm, "   ").split("\n"));
  const agent = Bun.spawn(selfCommand("run", "--config", config), { stdout: "inherit", stderr: "inherit" });
  const registered = (): Promise<void> => {
    const listed = kubelet.until(() => names.every((name) => kubelet.healthy(name).length > 0));
    return within(systemClock, STEP_LIMIT_MS, listed, () => {
      throw new Error("the agent did not register");
    });
  };

  try {
    print("2. A stand-in kubelet starts, and the agent registers. Kubelet gets one device ID for each replica.");
    await kubelet.start();
    await registered();
    for (const name of names) print(`   ${name}: ${some(kubelet.healthy(name))}`);

    const [wanted = ""] = names;
    print("", `3. A pod asks for one ${wanted}.`);
    const { ids, reply } = await kubelet.admit("demo", wanted);
    for (const node of reply.devices) {
      print(`   It gets ${ids.join()}: ${node.hostPath} at ${node.containerPath} (${node.permissions})`);
    }

    print("", "4. Kubelet restarts, and deletes every plugin's socket.");
    kubelet.stop();
    await kubelet.start();
    const restartedAt = performance.now();
    await registered();
    const recoveryMs = (performance.now() - restartedAt).toFixed(1);
    print(`   It has ${count(names.length, "resource")} again ${recoveryMs} ms after it began to listen.`);

    print("", "5. The agent is stopped.");
    agent.kill("SIGTERM");
    const status = await agent.exited;
    const left = listDirectory(kubelet.settings.devicePluginsDir).filter((name) => !name.startsWith("kubelet"));
    print(`   It exits with status ${status} and leaves ${count(left.length, "socket")}.`);
    print("", "A replug needs a real pod. The tutorial, docs/tutorial.md, shows one.");
    return status === 0 && left.length === 0 ? 0 : 1;
  } finally {
    agent.kill("SIGKILL");
    kubelet.stop();
    rmSync(directory, { recursive: true, force: true });
  }
}
