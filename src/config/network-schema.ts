import * as v from "valibot";
import { parseProbeAddress } from "../model/probe-address.ts";
import { about, unless, wholeNumber } from "./values.ts";

const MAX_ADDRESSES = 256;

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

const intervalSeconds = about("The pause between two searches. Default: 10.", v.optional(wholeNumber(1, 3600)));

/** The keys under `akri:` for the handlers that search the network. */
export const NETWORK_ENTRIES = {
  onvif: v.optional(
    v.strictObject({
      interfaces: about(
        "Names or globs of the interfaces to probe on; [] for none. Default: the one that the routing table picks.",
        v.optional(v.array(InterfaceName)),
      ),
      addresses: about(
        "IP addresses to probe one by one, for cameras that multicast does not reach.",
        v.optional(v.pipe(v.array(ProbeAddress), v.maxLength(MAX_ADDRESSES, `is limited to ${MAX_ADDRESSES}`))),
      ),
      intervalSeconds,
    }),
  ),
  opcua: v.optional(v.strictObject({ intervalSeconds })),
};

export type NetworkSettings = v.InferOutput<v.ObjectSchema<typeof NETWORK_ENTRIES, undefined>>;
