import { stringify } from "yaml";
import { withStoredOffers } from "../cluster/offer-store.ts";
import { loadConfig } from "../config/load.ts";
import { type Preview, preview } from "../diagnosis/preview.ts";
import { type Suggestion, suggest } from "../diagnosis/suggestions.ts";
import { count } from "../runtime/text.ts";
import { describeDevice } from "./device-cells.ts";
import { type ExitStatus, type Line, print, printJson, styled, table } from "./output.ts";

const MORE_DEVICES = "This is what the config selects. To list the machine's other devices too, add --all.";

export async function discover(options: { config?: string; all?: boolean; json?: boolean }): Promise<ExitStatus> {
  const config = await withStoredOffers(await loadConfig(options.config));
  if (options.all || config.resources.length === 0) {
    const suggestions = await suggest(config.directories);
    if (options.json) printJson({ suggestions });
    else print(...describeSuggestions(suggestions));
  } else {
    const resources = await preview(config);
    if (options.json) printJson({ resources });
    else print(...resources.flatMap(describePreview), styled("dim", MORE_DEVICES));
  }
  return 0;
}

/** Formats the suggestions as a valid config file, so that the output can be saved and edited. */
function describeSuggestions(suggestions: readonly Suggestion[]): Line[] {
  if (suggestions.length === 0) return ["# This machine has none of the usual kinds of device."];
  return [
    styled("dim", "# Keep what you need, in /etc/devplugd/config.yaml, under a domain of your own."),
    "resources:",
    ...suggestions.flatMap(({ about, resource }) => [
      ...about.map((text) => styled("dim", `  # ${text}`)),
      ...stringify([resource], { lineWidth: 0 })
        .trimEnd()
        .split("\n")
        .map((line) => `  ${line}`),
      "",
    ]),
  ];
}

function describePreview({ name, devices, notes }: Preview): Line[] {
  const replicas = devices.reduce((sum, { healthy, replicaIds }) => sum + (healthy ? replicaIds.length : 0), 0);
  const rows = devices.map((device) => [...describeDevice(device), device.numaNodes.join() || "-"]);
  return [
    [styled("bold", name), `: ${count(devices.length, "device")}, ${replicas} allocatable`],
    ...(rows.length > 0 ? table(["DEVICE", "DEVICE FILES", "HEALTH", "NUMA"], rows) : []).map((row) =>
      ["  ", row].flat(),
    ),
    ...notes.map((note) => ["  ", styled("yellow", "! "), note]),
    "",
  ];
}
