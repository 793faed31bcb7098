import * as v from "valibot";
import { isDiscoveryUrl, MAX_DISCOVERY_URLS } from "../../../config/network-schema.ts";
import { type Details, parseDetails, section } from "../details.ts";
import { OptionalFilter } from "../filter.ts";

const DiscoveryUrls = v.pipe(
  v.array(v.pipe(v.string("must be text"), isDiscoveryUrl), "must be a list"),
  v.maxLength(MAX_DISCOVERY_URLS, `is limited to ${MAX_DISCOVERY_URLS} URLs`),
);

const DETAILS = {
  opcuaDiscoveryMethod: section({
    standard: section({ discoveryUrls: v.optional(DiscoveryUrls, ["opc.tcp://localhost:4840/"]) }),
  }),
  applicationNames: OptionalFilter,
};

export type OpcuaDetails = Details<typeof DETAILS>;

export function parseOpcuaDetails(details: string): OpcuaDetails {
  return parseDetails(details, DETAILS);
}
