import { BlockList } from "node:net";
import { type NetworkInterfaceInfo, networkInterfaces } from "node:os";
import type { NetworkSettings } from "../../../config/network-schema.ts";
import { compileFnmatch } from "../../../model/fnmatch.ts";
import { type ProbeAddress, parseProbeAddress, WS_DISCOVERY_PORT } from "../../../model/probe-address.ts";
import { cannot } from "../../../runtime/errors.ts";

const GROUP: ProbeAddress = { address: "239.255.255.250", port: WS_DISCOVERY_PORT };

export interface Target extends ProbeAddress {
  /** Follows "cannot probe" in an error message. */
  readonly label: string;
  /** The local address to send from, and so the interface. Absent where the routing table decides. */
  readonly from?: string;
}

/** Where probes go. Interfaces are listed for each search, since they come and go. */
export function probeTargets(
  { interfaces, addresses = [] }: NetworkSettings["onvif"] = {},
  list = listInterfaces,
): { targets: Target[]; warnings: string[] } {
  const targets: Target[] = addresses.map((text) => ({ ...parseProbeAddress(text), label: text }));
  if (!interfaces) return { targets: [{ ...GROUP, label: "on the default interface" }, ...targets], warnings: [] };

  const sources = Object.entries(interfaces.length > 0 ? list() : {}).flatMap(([name, entries = []]) =>
    onePerSubnet(entries).map((address) => ({ name, address })),
  );
  const matchers = interfaces.map((pattern) => ({ pattern, matches: compileFnmatch(pattern) }));
  for (const { name, address } of sources) {
    if (matchers.some(({ matches }) => matches(name))) targets.push({ ...GROUP, label: `on ${name}`, from: address });
  }
  const warnings = matchers
    .filter(({ matches }) => !sources.some(({ name }) => matches(name)))
    .map(({ pattern }) => `cannot probe on ${pattern}: no such interface is up and has an IPv4 address`);
  return { targets, warnings };
}

/** One source address for each IPv4 subnet, since a camera may have no route out of its own. */
function onePerSubnet(entries: readonly NetworkInterfaceInfo[]): string[] {
  const covered = new BlockList();
  return entries.flatMap(({ family, address, cidr }) => {
    if (family !== "IPv4" || covered.check(address)) return [];
    covered.addSubnet(address, Number(cidr?.split("/")[1] ?? 32));
    return address;
  });
}

function listInterfaces(): ReturnType<typeof networkInterfaces> {
  try {
    return networkInterfaces();
  } catch (error) {
    throw cannot("list the network interfaces, for which the unit must allow AF_NETLINK", error);
  }
}
