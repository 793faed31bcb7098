import type { DiscoveredDevice } from "../../../model/discovered.ts";

/** A shorter value, such as the user name "onvif", turns up inside other text by chance. */
const MIN_SUBSTRING_LENGTH = 8;

/** Returns a check for devices that contain one of these secrets, which would then reach Instances and pods. */
export function leakDetector(secrets: readonly Uint8Array[]): (device: DiscoveredDevice) => boolean {
  const values = secrets.map((bytes) => Buffer.from(bytes));
  const texts = values.flatMap((value) => [value.toString().trim(), ...passwordsIn(value.toString())]).filter(Boolean);
  const whole = new Set(texts);
  const parts = [
    ...texts.map((text) => (text.length >= MIN_SUBSTRING_LENGTH ? text : `:${text}@`)),
    ...values.flatMap((value) => (value.length >= MIN_SUBSTRING_LENGTH ? value.toBase64({ omitPadding: true }) : [])),
  ];
  const repeats = (text: string): boolean => whole.has(text.trim()) || parts.some((part) => text.includes(part));
  // Cached, since the same devices are checked at every scan.
  const results = new WeakMap<DiscoveredDevice, boolean>();
  return (device) => {
    if (!results.has(device))
      results.set(
        device,
        values.length > 0 && textsOf(device).some((text) => repeats(text) || repeats(percentDecoded(text))),
      );
    return results.get(device) === true;
  };
}

/** One value may be a JSON document with many credentials, as ONVIF's lists are. */
function passwordsIn(text: string): string[] {
  const found: string[] = [];
  try {
    JSON.parse(text, function (this: { base64encoded?: unknown }, key, value: unknown) {
      if (typeof value !== "string" || !/(password|secret|token|key)$/i.test(key)) return value;
      found.push(value, this.base64encoded ? Buffer.from(value, "base64").toString() : "");
      return value;
    });
  } catch {
    // Not JSON, so the value is a single credential.
  }
  return found;
}

/** The device's text is decoded rather than the secret encoded, since libraries escape different characters. */
function percentDecoded(text: string): string {
  return text.replace(/(%[\da-f]{2})+/gi, (run) => Buffer.from(run.replaceAll("%", ""), "hex").toString());
}

function textsOf({ id, properties, mounts, nodes }: DiscoveredDevice): string[] {
  const paths = [...mounts, ...nodes].flatMap(({ hostPath, containerPath }) => [hostPath, containerPath]);
  return [id, ...Object.entries(properties).flat(), ...paths];
}
