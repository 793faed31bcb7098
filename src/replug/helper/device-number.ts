export interface DeviceNumber {
  readonly isBlock: boolean;
  readonly major: number;
  readonly minor: number;
}

/** Reads what `numberOf` writes, such as `char/188:0`. */
export function parseNumber(text: string): DeviceNumber {
  const [type, major, minor] = text.split(/[/:]/);
  return { isBlock: type === "block", major: Number(major), minor: Number(minor) };
}

/** The devices that a runtime allows every container: null, zero, full, random, urandom, tty, ptmx and the ptys. */
export function isStandard(number: string): boolean {
  return /^char\/(1:[35789]|5:[02]|136:\d+)$/.test(number);
}
