import { describeTrouble } from "../model/replug.ts";
import type { Resource } from "../model/resource.ts";
import { printable } from "../runtime/text.ts";
import type { ResourceState } from "../state/node-state.ts";
import { VERSION } from "../version.ts";
import { isWorking, type LocalNode } from "./local-node.ts";
import type { ResourceSummary, Summary } from "./summary.ts";

// Every watcher of Nodes gets the summary at each change of a Node, so it is kept small.
const MAX_PROBLEMS = 3;
const MAX_PROBLEM_LENGTH = 240;
/** Beyond this many resources with problems, each keeps only the start of its first. */
const MAX_DETAILED = 20;
const SHORT_PROBLEM_LENGTH = 40;

/** These come and go with the API server or with pods, and would have every node write when it returns. */
const UNREPORTED = /^(watch|cluster|slices|allocate|audit)\b/;

/** Explaining an empty selection reads all of sysfs, so it is done once for each scan that changes something. */
const explanations = new WeakMap<Resource, Promise<string[]>>();

export async function summarise(node: LocalNode, offers: Summary["offers"]): Promise<Summary> {
  const groups = Map.groupBy(node.state.all(), ({ name, wanted }) => wanted?.partOf ?? name);
  const resources = await Promise.all(
    [...groups.keys()].sort().map((name) => summariseResource(name, groups.get(name) ?? [], node)),
  );
  for (const resource of resources.filter(({ problems }) => problems.length > 0).slice(MAX_DETAILED)) {
    resource.problems = [resource.problems.join().slice(0, SHORT_PROBLEM_LENGTH).toWellFormed()];
  }
  return { version: 1, agentVersion: VERSION, offers, problems: limited(problemsOf(undefined, node)), resources };
}

/** An Akri Configuration stands for its Instances. It is optional, since most nodes lack most devices. */
async function summariseResource(
  name: string,
  members: readonly ResourceState[],
  node: LocalNode,
): Promise<ResourceSummary> {
  const isAkri = members.some(({ source }) => source === "akri");
  const counted = isAkri ? members.filter((member) => member.name !== name) : members;
  const devices = counted.flatMap(({ wanted }) => wanted?.devices ?? []);
  const [healthy, total] = isAkri
    ? [counted.length, counted.length]
    : [devices.filter(isWorking).length, devices.length];
  const scanner = node.inventory.scannerOf(name);
  const optional = isAkri || scanner?.servedSpec.optional === true;
  const registered = members.every((one) =>
    one.offered ? node.apiSwitch.registrationStatus(one.name).registered : one.wanted,
  );
  const stale =
    node
      .holders()
      ?.runningTroubles()
      .filter(({ resource, state }) => resource === name && state === "stale") ?? [];
  const problems = [
    ...devices.filter((device) => !isWorking(device)).map(({ id, unhealthyReason }) => `${id}: ${unhealthyReason}`),
    ...stale.map(describeTrouble),
    ...problemsOf(name, node),
  ];
  const [{ api, wanted, offered }] = members as [ResourceState];
  if (wanted && scanner && total === 0 && !optional) {
    if (!explanations.has(wanted))
      explanations.set(
        wanted,
        scanner.explain().catch(() => []),
      );
    problems.push(["it has no devices", ...((await explanations.get(wanted)) ?? [])].join("; "));
  }
  const allocatable =
    !isAkri && registered && !!offered?.devices.some(({ unhealthyReason }) => unhealthyReason === undefined);
  // A node without optional hardware may lack its driver too, and then the scan fails.
  const isAbsent = optional && total === 0 && !isAkri;
  return {
    name,
    api,
    registered: registered || (isAbsent && !wanted),
    optional,
    healthy,
    total,
    allocatable,
    problems: isAbsent ? [] : limited(problems),
  };
}

function problemsOf(resource: string | undefined, { problems }: LocalNode): string[] {
  return problems.of(resource).flatMap(({ topic, message }) => (UNREPORTED.test(topic) ? [] : message));
}

function limited(messages: readonly string[]): string[] {
  const more = messages.length > MAX_PROBLEMS ? [`and ${messages.length - MAX_PROBLEMS} more`] : [];
  return [
    ...messages.slice(0, MAX_PROBLEMS).map((text) => printable(text).slice(0, MAX_PROBLEM_LENGTH).toWellFormed()),
    ...more,
  ];
}
