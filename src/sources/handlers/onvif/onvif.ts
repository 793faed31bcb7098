import type { NetworkSettings } from "../../../config/network-schema.ts";
import { loadSettingsFile } from "../../../config/text-file.ts";
import type { Clock } from "../../../runtime/clock.ts";
import { admits, admitsAnyCase } from "../filter.ts";
import { hostOf, systemResolver } from "../hosts.ts";
import type { NetworkSearch, Properties } from "../periodic-discovery.ts";
import { CameraClient } from "./camera-client.ts";
import { readCredentials } from "./credentials.ts";
import type { OnvifDetails } from "./details.ts";
import type { Addresses } from "./device-messages.ts";
import { endpointOf } from "./endpoint.ts";
import { type Answer, probe } from "./probe.ts";
import { probeTargets } from "./targets.ts";

/** Each XAddr can take up to a second to call. A video recorder announces one for each channel. */
const MAX_XADDRS_PER_SENDER = 128;
const MAX_XADDRS = 4096;

export interface OnvifOptions {
  readonly clock: Clock;
  readonly details: OnvifDetails;
  readonly properties: ReadonlyMap<string, Uint8Array>;
  readonly settings: () => NetworkSettings["onvif"];
}

/** Sends a WS-Discovery probe and filters by UUID and scope, then queries those cameras and filters by address. */
export function onvifSearch({ clock, details, properties, settings }: OnvifOptions): NetworkSearch {
  const credentials = readCredentials(properties);
  const resolve = systemResolver(clock);
  let ca: string | undefined;
  const client = new CameraClient(clock, credentials, async (xaddr, sender) => ({
    ...(await endpointOf(xaddr, sender, resolve)),
    ca,
  }));
  const isWanted = ({ uuid, scopes }: Answer): boolean =>
    admitsAnyCase(details.uuids, uuid) && admits(details.scopes, scopes);

  return async (offered, signal) => {
    const { caFile } = settings() ?? {};
    ca = caFile && (await loadSettingsFile(caFile));
    const { targets, warnings } = probeTargets(settings());
    const probed = await probe(targets, details.discoveryTimeoutSeconds * 1000, clock, signal, settings()?.allDevices);
    warnings.push(...probed.warnings);
    if (!probed.sent) throw new Error(warnings[0] ?? "akri.onvif in the node's config has no interface and no address");

    const answered = new Map<string, Properties | undefined>();
    for (const { uuid, xaddrs, sender } of probed.answers.filter((answer) => !isWanted(answer))) {
      // Remove at once only the URLs on the sender's own address, since any host can announce another's.
      const own = xaddrs.filter((xaddr) => URL.canParse(xaddr) && hostOf(new URL(xaddr)) === sender);
      for (const xaddr of own) answered.set(idOf(xaddr, uuid), undefined);
    }

    client.pruneCache();
    const wanted = withinLimits(probed.answers.filter(isWanted), (warning) => warnings.push(warning));
    const cameras = await Promise.all(
      wanted.map(async (answer) => ({ ...answer, ...(await client.query(answer, signal)) })),
    );
    for (const { uuid, sender, reached, addresses, error } of cameras) {
      if (error) warnings.push(`camera ${uuid} at ${sender} ${error}`);
      for (const { xaddr, isSender } of reached) {
        const id = idOf(xaddr, uuid);
        // An answer from the URL's own host wins over one from another host.
        if (answered.has(id) && !isSender) continue;
        const earlier = addressesIn(offered.get(id));
        const [ip, mac] = [addresses?.ip ?? earlier.ip, addresses?.mac ?? earlier.mac];
        const passes = admitsAnyCase(details.ipAddresses, ip) && admitsAnyCase(details.macAddresses, mac);
        answered.set(id, passes ? propertiesOf(xaddr, uuid, { ip, mac }) : undefined);
      }
    }
    return { answered, warnings: [...details.warnings, ...credentials.warnings, ...warnings] };
  };
}

function withinLimits(answers: readonly Answer[], warn: (warning: string) => void): Answer[] {
  const bySender = new Map<string, number>();
  let total = 0;
  return answers.filter(({ sender, xaddrs }) => {
    const cost = Math.max(1, xaddrs.length);
    const fromSender = (bySender.get(sender) ?? 0) + cost;
    if (fromSender > MAX_XADDRS_PER_SENDER) {
      warn(`${sender} announces more than ${MAX_XADDRS_PER_SENDER} XAddrs; the rest are ignored`);
      return false;
    }
    if (total + cost > MAX_XADDRS) {
      warn(`cameras announce more than ${MAX_XADDRS} XAddrs; the rest are ignored`);
      return false;
    }
    bySender.set(sender, fromSender);
    total += cost;
    return true;
  });
}

function idOf(xaddr: string, uuid: string): string {
  return `${xaddr}-${uuid}`;
}

function propertiesOf(xaddr: string, uuid: string, { ip, mac }: Addresses): Properties {
  return {
    ONVIF_DEVICE_SERVICE_URL: xaddr,
    ONVIF_DEVICE_UUID: uuid,
    ...(ip && { ONVIF_DEVICE_IP_ADDRESS: ip }),
    ...(mac && { ONVIF_DEVICE_MAC_ADDRESS: mac }),
  };
}

/** The addresses that a camera last reported. They are kept so that a wrong password does not remove it. */
function addressesIn(properties: Properties | undefined): Addresses {
  return { ip: properties?.ONVIF_DEVICE_IP_ADDRESS, mac: properties?.ONVIF_DEVICE_MAC_ADDRESS };
}
