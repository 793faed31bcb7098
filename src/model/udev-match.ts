// What Akri's udev handler needs from the one scan of sysfs.

export interface UdevMatch {
  readonly devpath: string;
  /** As a container knows it, such as `/dev/ttyUSB0`. */
  readonly node?: string;
  /** Of the nearest PCI device at or above it. */
  readonly iommuGroup?: string;
}

export interface UdevSearch {
  /** The matches in devpath order, and where udev or Akri would have chosen otherwise. */
  run(): Promise<{ matches: UdevMatch[]; warnings: string[] }>;
  close(): void;
}

/** Throws for a bad rule. `changed` is called when a new run may find something else. */
export type OpenUdevSearch = (rules: readonly string[], changed: () => void) => UdevSearch;
