import type { AkriSettings } from "../../config/akri-schema.ts";
import { readSettingsFile } from "../../config/text-file.ts";
import type { DiscoveryRequest } from "../../model/discovered.ts";
import { stat } from "../../runtime/files.ts";
import { parseDetails, TextList } from "./details.ts";
import type { Discovery } from "./handler.ts";

/** Akri's debugEcho handler: one fake device for each description, for trying Akri without hardware. */
export function debugEcho({ details }: DiscoveryRequest, settings: () => AkriSettings["debugEcho"]): Discovery {
  const { descriptions, warnings } = parseDetails(details, { descriptions: TextList });
  const devices = descriptions.map((id) => ({ id, properties: { DEBUG_ECHO_DESCRIPTION: id }, mounts: [], nodes: [] }));
  return {
    scan(notice) {
      const {
        shared = process.env.DEBUG_ECHO_INSTANCES_SHARED === "true",
        availabilityFile = "/tmp/debug-echo-availability.txt",
      } = settings() ?? {};
      notice.content(availabilityFile);
      const offline = stat(availabilityFile) && readSettingsFile(availabilityFile).includes("OFFLINE");
      return { devices: offline ? [] : devices, shared, warnings };
    },
  };
}
