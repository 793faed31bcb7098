import type { AkriSettings } from "../../config/akri-schema.ts";
import { readSettingsFile } from "../../config/text-file.ts";
import { stat } from "../../runtime/files.ts";
import { parseDetails, TextList } from "./details.ts";
import type { Handler } from "./handler.ts";

/** Made-up devices, for trying Akri without hardware. */
export function debugEcho({
  shared = process.env.DEBUG_ECHO_INSTANCES_SHARED === "true",
  availabilityFile = "/tmp/debug-echo-availability.txt",
}: AkriSettings["debugEcho"] = {}): Handler {
  return ({ details }) => {
    const { descriptions, warnings } = parseDetails(details, { descriptions: TextList });
    const devices = descriptions.map((id) => ({
      id,
      properties: { DEBUG_ECHO_DESCRIPTION: id },
      mounts: [],
      nodes: [],
    }));
    return {
      scan(notice) {
        notice.content(availabilityFile);
        const offline = stat(availabilityFile) && readSettingsFile(availabilityFile).includes("OFFLINE");
        return { devices: offline ? [] : devices, shared, warnings };
      },
    };
  };
}
