import * as v from "valibot";
import { wholeNumber } from "../../../config/values.ts";
import { type Details, parseDetails } from "../details.ts";
import { OptionalFilter } from "../filter.ts";

const MAX_TIMEOUT_SECONDS = 60;
const TIMEOUT_RULE = `must be a whole number from 1 to ${MAX_TIMEOUT_SECONDS}`;

const DETAILS = {
  discoveryTimeoutSeconds: v.optional(
    v.pipe(v.string(TIMEOUT_RULE), v.digits(TIMEOUT_RULE), v.transform(Number), wholeNumber(1, MAX_TIMEOUT_SECONDS)),
    "1",
  ),
  ipAddresses: OptionalFilter,
  macAddresses: OptionalFilter,
  uuids: OptionalFilter,
  scopes: OptionalFilter,
};

export type OnvifDetails = Details<typeof DETAILS>;

export function parseOnvifDetails(details: string): OnvifDetails {
  return parseDetails(details, DETAILS);
}
