import type { AkriSettings } from "../../config/akri-schema.ts";
import { loadSettingsFile } from "../../config/text-file.ts";
import type { DiscoveryRequest } from "../../model/discovered.ts";
import { stat } from "../../runtime/async-files.ts";
import { parseDetails, TextList } from "./details.ts";
import type { Discovery } from "./handler.ts";

/** Akri's debugEcho handler: one fake device for each description, for trying Akri without hardware. */
export function debugEcho({ details }: DiscoveryRequest, settings: () => AkriSettings["debugEcho"]): Discovery {
  const { descriptions, warnings } = parseDetails(details, { descriptions: TextList });
  const devices = descriptions.map((id) => ({ id, properties: { DEBUG_ECHO_DESCRIPTION: id }, mounts: [], nodes: [] }));
  return {
    async scan(notice) {
      const {
        shared = process.env.DEBUG_ECHO_INSTANCES_SHARED === "true",
        availabilityFile = "/tmp/debug-echo-availability.txt",
      } = settings() ?? {};
      await notice.content(availabilityFile);
      const offline = (await stat(availabilityFile)) && (await loadSettingsFile(availabilityFile)).includes("OFFLINE");
      return { devices: offline ? [] : devices, shared, warnings };
    },
  };
}
