import { isIP } from "node:net";
import * as v from "valibot";
import { parseProbeAddress } from "../model/probe-address.ts";
import { AbsolutePath, about, listOf, unless, wholeNumber } from "./values.ts";

const MAX_ADDRESSES = 256;
export const MAX_DISCOVERY_URLS = 256;

const Trimmed = v.pipe(v.string(), v.trim(), v.nonEmpty("is empty"));

const InterfaceName = v.pipe(
  v.string(),
  v.trim(),
  v.regex(/^[^\s/]{1,64}$/, "must be the name of a network interface, or a glob such as eth*"),
);

const ProbeAddress = v.pipe(
  v.string(),
  v.trim(),
  unless((address) => void parseProbeAddress(address)),
);

const IpAddress = v.pipe(
  Trimmed,
  unless((address) => (isIP(address) ? undefined : "must be an IP address")),
);

/** Normalised to the form in which the ONVIF handler compares UUIDs. */
const CameraUuid = v.pipe(
  Trimmed,
  v.transform((uuid) => uuid.toLowerCase().replace(/^urn:uuid:/, "")),
);

export const isDiscoveryUrl = unless((text: string) => {
  const url = text.length <= 512 ? URL.parse(text) : null;
  const valid = url?.protocol === "opc.tcp:" && Number(url.port) > 0 && !url.username && !url.password;
  return valid ? undefined : "must be an opc.tcp URL with a port and no credentials, such as opc.tcp://192.0.2.7:4840/";
});

export interface Filter {
  readonly include?: string[];
  readonly exclude?: string[];
}

function filterOf(item: v.GenericSchema<string>): v.GenericSchema<Filter> {
  return v.pipe(
    v.strictObject({
      include: about("Offer only the devices that have one of these.", v.optional(listOf(item))),
      exclude: about("Offer only the devices that have none of these.", v.optional(listOf(item))),
    }),
    unless(({ include, exclude }) => (!include === !exclude ? "takes either include or exclude" : undefined)),
  );
}

const Credential = v.strictObject({
  uuid: about("The camera that the login is for. Default: each that has none of its own.", v.optional(CameraUuid)),
  username: Trimmed,
  passwordFile: about("A file with the password. A line break at its end is dropped.", AbsolutePath),
});

const intervalSeconds = about("The pause between two searches. Default: 10.", v.optional(wholeNumber(1, 3600)));

const PROBE_ENTRIES = {
  interfaces: about(
    "Names or globs of the interfaces to probe on; [] for none. Default: the one that the routing table picks.",
    v.optional(v.array(InterfaceName)),
  ),
  addresses: about(
    "IP addresses to probe one by one, for cameras that multicast does not reach.",
    v.optional(v.pipe(v.array(ProbeAddress), v.maxLength(MAX_ADDRESSES, `is limited to ${MAX_ADDRESSES}`))),
  ),
  allDevices: about(
    "Also probe for tds:Device. That finds cameras without the older type, and ONVIF devices that are no cameras.",
    v.optional(v.boolean()),
  ),
  caFile: about(
    "The certificates that cameras' HTTPS is checked against. Default: the usual CAs.",
    v.optional(AbsolutePath),
  ),
  intervalSeconds,
};

/** The keys under `akri:` for the handlers that search the network. */
export const NETWORK_ENTRIES = {
  onvif: v.optional(v.strictObject(PROBE_ENTRIES)),
  opcua: v.optional(v.strictObject({ intervalSeconds })),
};

export type NetworkSettings = v.InferOutput<v.ObjectSchema<typeof NETWORK_ENTRIES, undefined>>;

/** A resource's `onvif` key. */
export const OnvifSource = v.pipe(
  v.strictObject({
    ...PROBE_ENTRIES,
    timeoutSeconds: about("How long to wait for answers to a probe.", v.optional(wholeNumber(1, 10), 1)),
    uuids: about("A filter on the camera's UUID.", v.optional(filterOf(CameraUuid))),
    ipAddresses: about("A filter on the IP address that the camera reports.", v.optional(filterOf(IpAddress))),
    macAddresses: about("A filter on the MAC address that the camera reports.", v.optional(filterOf(Trimmed))),
    scopes: about("A filter on the camera's scopes.", v.optional(filterOf(Trimmed))),
    credentials: about("Logins with which to ask cameras for their addresses.", v.optional(v.array(Credential), [])),
  }),
  unless(({ interfaces, addresses = [], credentials }) => {
    if (interfaces?.length === 0 && addresses.length === 0) return "has no interface and no address to probe";
    const cameras = credentials.map(({ uuid = "default" }) => uuid);
    const twice = cameras.find((uuid, index) => cameras.indexOf(uuid) < index);
    return twice && `has two credentials ${twice === "default" ? "without a uuid" : `for ${JSON.stringify(twice)}`}`;
  }),
);

export type OnvifSource = v.InferOutput<typeof OnvifSource>;

/** A resource's `opcua` key. */
export const OpcuaSource = v.strictObject({
  discoveryUrls: about(
    "The servers, or discovery servers, to ask.",
    v.pipe(
      listOf(v.pipe(Trimmed, isDiscoveryUrl)),
      v.maxLength(MAX_DISCOVERY_URLS, `is limited to ${MAX_DISCOVERY_URLS}`),
    ),
  ),
  applicationNames: about("A filter on the server's application name.", v.optional(filterOf(v.string()))),
  intervalSeconds,
});

export type OpcuaSource = v.InferOutput<typeof OpcuaSource>;
