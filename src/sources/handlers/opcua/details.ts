import * as v from "valibot";
import { type Details, parseDetails, section } from "../details.ts";
import { OptionalFilter } from "../filter.ts";

const MAX_URLS = 256;

const DiscoveryUrl = v.pipe(
  v.string("must be text"),
  v.check((text) => {
    const url = text.length <= 512 ? URL.parse(text) : null;
    return url?.protocol === "opc.tcp:" && Number(url.port) > 0 && !url.username && !url.password;
  }, "must be an opc.tcp URL with a port and no credentials, such as opc.tcp://192.0.2.7:4840/"),
);

const DiscoveryUrls = v.pipe(
  v.array(DiscoveryUrl, "must be a list"),
  v.maxLength(MAX_URLS, `is limited to ${MAX_URLS} URLs`),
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
