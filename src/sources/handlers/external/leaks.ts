import type { DiscoveredDevice } from "../../../model/discovered.ts";

/** A shorter value, such as the user name "onvif", turns up inside other text by chance. */
const TELLING_LENGTH = 8;

/** Gives a test for a device that repeats one of these values, and would carry it into Instances and pods. */
export function leakDetector(secrets: readonly Uint8Array[]): (device: DiscoveredDevice) => boolean {
  const values = secrets.map((bytes) => Buffer.from(bytes));
  const texts = values.flatMap((value) => [value.toString().trim(), ...passwordsIn(value.toString())]).filter(Boolean);
  const whole = new Set(texts);
  const parts = [
    ...texts.map((text) => (text.length >= TELLING_LENGTH ? text : `:${text}@`)),
    ...values.flatMap((value) => (value.length >= TELLING_LENGTH ? value.toBase64({ omitPadding: true }) : [])),
  ];
  const repeats = (text: string): boolean => whole.has(text.trim()) || parts.some((part) => text.includes(part));
  // The same list is asked about on every poll.
  const verdicts = new WeakMap<DiscoveredDevice, boolean>();
  return (device) => {
    if (!verdicts.has(device))
      verdicts.set(
        device,
        values.length > 0 && textsOf(device).some((text) => repeats(text) || repeats(percentDecoded(text))),
      );
    return verdicts.get(device) === true;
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
    // Then it is only one credential.
  }
  return found;
}

/** Libraries differ in what they encode, so it is the device's text that is decoded. */
function percentDecoded(text: string): string {
  return text.replace(/(%[\da-f]{2})+/gi, (run) => Buffer.from(run.replaceAll("%", ""), "hex").toString());
}

function textsOf({ id, properties, mounts, nodes }: DiscoveredDevice): string[] {
  const paths = [...mounts, ...nodes].flatMap(({ hostPath, containerPath }) => [hostPath, containerPath]);
  return [id, ...Object.entries(properties).flat(), ...paths];
}
