import type { NetworkSettings } from "../../../config/network-schema.ts";
import type { Clock } from "../../../runtime/clock.ts";
import { admits, admitsAnyCase } from "../filter.ts";
import { hostOf, systemResolver } from "../hosts.ts";
import type { Properties, Round } from "../periodic-discovery.ts";
import { Interviewer } from "./camera-client.ts";
import { readCredentials } from "./credentials.ts";
import type { OnvifDetails } from "./details.ts";
import type { Addresses } from "./device-messages.ts";
import { endpointOf } from "./endpoint.ts";
import { type Answer, probe } from "./probe.ts";
import { probeTargets } from "./targets.ts";

/** Each XAddr can cost a second of one of the interviewer's calls. A recorder announces one for each channel. */
const MAX_XADDRS_PER_SENDER = 128;
const MAX_XADDRS = 4096;

export interface OnvifOptions {
  readonly clock: Clock;
  readonly details: OnvifDetails;
  readonly properties: ReadonlyMap<string, Uint8Array>;
  readonly settings: () => NetworkSettings["onvif"];
}

/** Probes, drops the cameras that their own answers rule out, and interviews the rest. */
export function onvifRound({ clock, details, properties, settings }: OnvifOptions): Round {
  const credentials = readCredentials(properties);
  const resolve = systemResolver(clock);
  const interviewer = new Interviewer(clock, credentials, (xaddr, sender) => endpointOf(xaddr, sender, resolve));
  const isWanted = ({ uuid, scopes }: Answer): boolean =>
    admitsAnyCase(details.uuids, uuid) && admits(details.scopes, scopes);

  return async (offered, signal) => {
    const { targets, warnings } = probeTargets(settings());
    const probed = await probe(targets, details.discoveryTimeoutSeconds * 1000, clock, signal);
    warnings.push(...probed.warnings);
    if (!probed.sent) throw new Error(warnings[0] ?? "akri.onvif in the node's config has no interface and no address");

    const answered = new Map<string, Properties | undefined>();
    for (const { uuid, xaddrs, sender } of probed.answers.filter((answer) => !isWanted(answer))) {
      // Any host can name another's URL. For those, this is only a miss.
      const own = xaddrs.filter((xaddr) => URL.canParse(xaddr) && hostOf(new URL(xaddr)) === sender);
      for (const xaddr of own) answered.set(idOf(xaddr, uuid), undefined);
    }

    interviewer.forgetOld();
    const wanted = withinLimits(probed.answers.filter(isWanted), (warning) => warnings.push(warning));
    const interviews = await Promise.all(
      wanted.map(async (answer) => ({ ...answer, ...(await interviewer.interview(answer, signal)) })),
    );
    for (const { uuid, sender, reached, addresses, fault } of interviews) {
      if (fault) warnings.push(`camera ${uuid} at ${sender} ${fault}`);
      for (const { xaddr, isSender } of reached) {
        const id = idOf(xaddr, uuid);
        // What a host says of itself counts for more than what another says of it.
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

/** What a camera last told stands until it tells otherwise, so a wrong password does not remove it. */
function addressesIn(properties: Properties | undefined): Addresses {
  return { ip: properties?.ONVIF_DEVICE_IP_ADDRESS, mac: properties?.ONVIF_DEVICE_MAC_ADDRESS };
}
