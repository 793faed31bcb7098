import { fstatSync, writeSync } from "node:fs";
import { printable } from "./text.ts";

export const LOG_LEVELS = ["debug", "info", "warn", "error"] as const;
export const LOG_FORMATS = ["text", "json"] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];
export type LogFormat = (typeof LOG_FORMATS)[number];

export interface LogFields {
  readonly resource?: string;
  readonly [name: string]: string | number | undefined;
}

export type Log = (level: LogLevel, message: string, fields?: LogFields) => void;

const SYSLOG_PRIORITY: Record<LogLevel, number> = { debug: 7, info: 6, warn: 4, error: 3 };
const STDERR = 2;

export interface LogOptions {
  readonly level: LogLevel;
  readonly format: LogFormat;
  /** Journald adds the time itself and reads the level from a prefix. */
  readonly journal?: boolean;
  readonly write?: (line: string) => void;
}

export function createLog({ level: least, format, journal = isJournal(), write = toStderr }: LogOptions): Log {
  return (level, message, fields = {}) => {
    if (SYSLOG_PRIORITY[level] > SYSLOG_PRIORITY[least]) return;
    const priority = journal ? `<${SYSLOG_PRIORITY[level]}>` : "";
    const time = new Date().toISOString();
    const line =
      format === "json"
        ? JSON.stringify({ time, level, message, ...fields })
        : `${journal ? "" : `${time} ${level.padEnd(5)} `}${asText(message, fields)}`;
    write(`${priority}${printable(line)}\n`);
  };
}

export function asText(message: string, { resource, ...rest }: LogFields = {}): string {
  const pairs = Object.entries(rest)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => ` ${name}=${/^[\w./:-]+$/.test(String(value)) ? value : JSON.stringify(value)}`);
  return `${resource ? `${resource}: ` : ""}${message}${pairs.join("")}`;
}

/** Whether stderr goes to the journal. Children inherit JOURNAL_STREAM, so its inode must be that of stderr. */
function isJournal(): boolean {
  if (!process.env.JOURNAL_STREAM) return false;
  const { dev, ino } = fstatSync(STDERR);
  return process.env.JOURNAL_STREAM === `${dev}:${ino}`;
}

function toStderr(line: string): void {
  try {
    writeSync(STDERR, line);
  } catch {
    // A closed stderr must not crash the agent.
  }
}
