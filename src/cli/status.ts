import { loadSettings } from "../config/load.ts";
import { describeTrouble } from "../model/replug.ts";
import { messageOf } from "../runtime/errors.ts";
import { some } from "../runtime/text.ts";
import { askAgents, noAgent } from "../status/control.ts";
import { type AgentReport, type DeviceReport, isReady, lacksDevices, type ResourceReport } from "../status/report.ts";
import { describeDevice } from "./device-cells.ts";
import { type Cell, type ExitStatus, type Line, print, printJson, render, styled, table } from "./output.ts";

const WATCH_MS = 1000;
const CLEAR_SCREEN = "\x1b[H\x1b[2J";

interface StatusOptions {
  readonly config?: string;
  readonly watch?: boolean;
  readonly json?: boolean;
  readonly cluster?: boolean;
}

export async function status(options: StatusOptions): Promise<ExitStatus> {
  if (options.cluster) return (await import("./cluster-status.ts")).clusterStatus(options.json ?? false);
  const { runtime } = (await loadSettings(options.config)).directories;
  if (options.watch) return watch(runtime, options.json ?? false);
  const agents = await askAgents(runtime, "status");
  if (agents.length === 0) throw noAgent(runtime);
  if (options.json) printJson({ agents });
  else print(...describeAgents(agents));
  return 0;
}

/** Polls the agents. It keeps running while none answers, so that a restart can be watched. */
async function watch(runtime: string, json: boolean): Promise<never> {
  for (let shown = ""; ; await Bun.sleep(WATCH_MS)) {
    const state = await askAgents(runtime, "status").then(
      (agents) => ({ agents, error: agents.length > 0 ? undefined : noAgent(runtime).message }),
      (error: unknown) => ({ agents: [], error: messageOf(error) }),
    );
    const lines = state.error ? [state.error] : describeAgents(state.agents);
    const fingerprint = JSON.stringify(state, (key, value) => (key === "since" ? undefined : value));
    if (!json && process.stdout.isTTY) console.log(CLEAR_SCREEN + render(lines));
    else if (fingerprint !== shown) print(...(json ? [JSON.stringify(state)] : [...lines, ""]));
    shown = fingerprint;
  }
}

function describeAgents(agents: readonly AgentReport[]): Line[] {
  return agents.flatMap((agent) => ["", ...describeAgent(agent)]).slice(1);
}

function describeAgent({ pid, version, kubelet, problems, resources, containers = [] }: AgentReport): Line[] {
  const devices = resources.flatMap(({ name, devices }) =>
    devices.map((device) => [name, ...describeDevice(device), holdersOf(device)]),
  );
  const claims = resources.flatMap(({ name: resource, claims = [] }) =>
    claims.map(({ namespace, name, replicaIds, pods }) => [
      resource,
      `${namespace}/${name}`,
      some(replicaIds, 3),
      some(pods, 3) || "-",
    ]),
  );
  const warnings = [
    ...problems.map(({ message }) => message),
    ...(kubelet.connected && kubelet.podResourcesError
      ? [`the list of pods may be out of date: ${kubelet.podResourcesError}`]
      : []),
    ...resources.flatMap(({ name, problems }) => problems.map(({ message }) => `${name}: ${message}`)),
    ...containers.map((trouble) => `${trouble.resource}: ${describeTrouble(trouble)}`),
  ];
  return [
    [
      `devplugd ${version} (pid ${pid}), kubelet `,
      kubelet.connected ? styled("green", "connected") : styled("red", "not connected"),
    ],
    "",
    ...(resources.length > 0
      ? table(["RESOURCE", "STATE", "AGE", "HEALTHY", "IN USE"], resources.map(describeResource))
      : ["No resource is offered."]),
    ...resources.flatMap(({ name, method }) => (method ? `${name} is found through ${method}` : [])),
    ...resources.flatMap(({ name, driver }) => (driver ? `${name} is offered through DRA, as ${driver}` : [])),
    ...resources.filter(lacksDevices).map(({ name }) => `${name} has no devices; if it should, run devplugd doctor`),
    ...(devices.length > 0 ? ["", ...table(["RESOURCE", "DEVICE", "DEVICE FILES", "HEALTH", "USED BY"], devices)] : []),
    ...(claims.length > 0 ? ["", ...table(["RESOURCE", "CLAIM", "DEVICES", "PODS"], claims)] : []),
    ...(warnings.length > 0 ? ["", ...warnings.map((text) => [styled("yellow", "! "), text])] : []),
  ];
}

function describeResource(resource: ResourceReport): Cell[] {
  const { name, state, since, devices } = resource;
  const replicas = (list: readonly DeviceReport[]): number =>
    list.reduce((sum, { replicaIds }) => sum + replicaIds.length, 0);
  const inUse = new Set(devices.flatMap(({ holders }) => holders.map(({ id }) => id))).size;
  return [
    name,
    styled(isReady(resource) ? "green" : "red", state),
    since ? age(Date.now() - Date.parse(since)) : "-",
    `${replicas(devices.filter(({ healthy }) => healthy))}/${replicas(devices)}`,
    String(inUse),
  ];
}

function holdersOf({ holders }: DeviceReport): string {
  return some([...new Set(holders.map(({ namespace, pod }) => `${namespace}/${pod}`))], 3) || "-";
}

function age(ms: number): string {
  const seconds = Math.max(0, Math.round(ms / 1000));
  const units = [
    ["d", 86_400],
    ["h", 3600],
    ["m", 60],
  ] as const;
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.floor(seconds / size)}${unit}`;
}
