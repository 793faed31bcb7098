/** What `doctor --json` prints. */
export interface Finding {
  /** A note is worth knowing, but nothing is wrong yet. */
  readonly severity: "problem" | "note";
  /** A stable name for the kind of finding. */
  readonly code: string;
  readonly resource?: string;
  readonly cause: string;
  readonly fix: string;
}

export function problem(code: string, cause: string, fix: string, resource?: string): Finding {
  return { severity: "problem", code, resource, cause, fix };
}

export function note(code: string, cause: string, fix: string, resource?: string): Finding {
  return { ...problem(code, cause, fix, resource), severity: "note" };
}
