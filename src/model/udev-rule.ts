const OWN_KEYS = ["KERNEL", "SUBSYSTEM", "DRIVER", "DEVPATH", "ATTR", "ENV", "TAG", "SYMLINK"] as const;
const PARENT_KEYS = ["KERNELS", "SUBSYSTEMS", "DRIVERS", "ATTRS", "TAGS"] as const;
const KEYS: readonly string[] = [...OWN_KEYS, ...PARENT_KEYS];
const BRACED_KEYS = ["ATTR", "ATTRS", "ENV"];
const MAX_RULE_LENGTH = 2048;

/** udev keys that have a meaning only while udev handles an event, and so cannot select a device. */
const EVENT_KEYS = ["ACTION"];

/** Also accepts the backslashes that come with a rule pasted from Helm's `--set` or from a rules file. */
const SEPARATOR = /(?:\\?[\s,])*/y;
const CLAUSE = /(\w+)(?:\{([^{}]*)\})?\s*(==|!=|[-+:]?=)\s*([a-z]?)"((?:\\"|[^"])*)"/y;

export type UdevKey = (typeof OWN_KEYS)[number];

export interface UdevClause {
  /** As written, for messages. */
  readonly text: string;
  /** The singular form, also of a parent key. */
  readonly key: UdevKey;
  /** All such clauses of a rule must hold on one and the same device: the device itself or an ancestor. */
  readonly onParent: boolean;
  /** What is in the braces. */
  readonly name: string;
  readonly negated: boolean;
  readonly pattern: string;
}

/** Parses the match half of a udev rule. Nothing is ever skipped, since a dropped clause widens the match. */
export function parseUdevRule(rule: string): UdevClause[] {
  if (rule.length > MAX_RULE_LENGTH) throw new Error(`a rule is limited to ${MAX_RULE_LENGTH} characters`);
  if (/"\s*\n\s*\w/.test(rule)) throw new Error("has several lines; make each rule an item of the list");
  const clauses: UdevClause[] = [];
  const toDrop: string[] = [];

  for (let at = skipSeparators(rule, 0); at < rule.length; at = skipSeparators(rule, CLAUSE.lastIndex)) {
    CLAUSE.lastIndex = at;
    const [text, key = "", name, operator = "", prefix, value = ""] = CLAUSE.exec(rule) ?? [];
    if (text === undefined) throw new Error(`expected KEY=="value" at: ${rule.slice(at, at + 40)}`);
    const isMatch = operator === "==" || operator === "!=";
    if (operator === "=" && /^(KERNEL|SUBSYSTEM|DRIVER)S?$|^(DEVPATH|ATTRS|TAGS)$/.test(key)) {
      throw new Error(`${text} needs == in place of =`);
    }
    if (!isMatch || EVENT_KEYS.includes(key)) toDrop.push(text);
    else {
      checkClause(text, key, name, prefix);
      const onParent = PARENT_KEYS.some((parentKey) => parentKey === key);
      const singular = (onParent ? key.slice(0, -1) : key) as UdevKey;
      const pattern = value.replaceAll('\\"', '"');
      clauses.push({ text, key: singular, onParent, name: name ?? "", negated: operator === "!=", pattern });
    }
  }

  if (toDrop.length > 0) {
    const rest = clauses.length > 0 ? `, leaving: ${clauses.map(({ text }) => text).join(", ")}` : " (== compares)";
    throw new Error(`a rule here only selects devices; drop ${toDrop.join(" and ")}${rest}`);
  }
  if (clauses.length === 0) throw new Error("is empty, and would match every device");
  return clauses;
}

function skipSeparators(rule: string, from: number): number {
  SEPARATOR.lastIndex = from;
  return from + (SEPARATOR.exec(rule)?.[0].length ?? 0);
}

function checkClause(text: string, key: string, name: string | undefined, prefix: string | undefined): void {
  if (!KEYS.includes(key)) throw new Error(`${text}: the key ${key} is not supported; there are ${KEYS.join(", ")}`);
  if (BRACED_KEYS.includes(key) && !name) throw new Error(`${text}: ${key} needs a name, as in ${key}{name}`);
  if (!BRACED_KEYS.includes(key) && name !== undefined) throw new Error(`${text}: ${key} takes no braces`);
  if (prefix) throw new Error(`${text}: ${prefix}"..." strings are not supported`);
  if (key !== "ENV" && name && /(^|\/)\.\.(\/|$)|^\/|[[*$%\0]/.test(name)) {
    throw new Error(`${text}: an attribute must be a plain path below the device; for a parent's, use ATTRS`);
  }
}
