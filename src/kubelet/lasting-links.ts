import * as fs from "node:fs/promises";
import { join } from "node:path";
import { listDirectory, readlink } from "../runtime/async-files.ts";
import type { Clock } from "../runtime/clock.ts";
import { cannot } from "../runtime/errors.ts";
import { inOrder, replace, withDirectory } from "../runtime/ordered-files.ts";
import { sharedCall } from "../runtime/shared-call.ts";

/** An update this long after the last check of all links checks them again, in case they were deleted. */
const RECHECK_MS = 10_000;

interface Outcome {
  readonly error?: string;
  /** Where a link points that could not be replaced. */
  readonly target?: string;
}

/** Keeps links in the state directory to those of the same names in `targets`. It works in the background. */
export class LastingLinks {
  /** The node behind each wanted link, by the link's name. */
  private wanted: ReadonlyMap<string, string> = new Map();
  private readonly outcomes = new Map<string, Outcome>();
  private checkedAllAt = -Infinity;

  constructor(
    private readonly directory: string,
    private readonly targets: string,
    private readonly clock: Clock,
    private readonly onChange: () => void,
    /** Whether a link stays while its device is away. On a full disk, it could not be made again. */
    private readonly isHeld: (name: string) => boolean,
  ) {}

  /** Returns whether each link has been tried. If not, `onChange` follows. It also retries the links that failed. */
  set(wanted: ReadonlyMap<string, string>): boolean {
    this.wanted = wanted;
    const isDone = (name: string): boolean => this.outcomes.has(name) && !this.outcomes.get(name)?.error;
    if (this.isDue() || this.outcomes.size !== wanted.size || !wanted.keys().every(isDone)) void this.converge();
    return wanted.keys().every((name) => this.outcomes.has(name));
  }

  /** Release 0.2.0 linked straight to the node. If such a link cannot be replaced, it serves for as long as it is right. */
  errorOf(name: string): string | undefined {
    const { error, target } = this.outcomes.get(name) ?? {};
    return target === this.wanted.get(name) ? undefined : error;
  }

  async remove(): Promise<void> {
    this.wanted = new Map();
    this.outcomes.clear();
    await inOrder(this.directory, () => fs.rm(this.directory, { recursive: true, force: true })).catch(() => {});
  }

  private isDue(): boolean {
    return this.clock.now() - this.checkedAllAt >= RECHECK_MS;
  }

  private readonly converge = sharedCall(async () => {
    const checksAll = this.isDue();
    if (checksAll) this.checkedAllAt = this.clock.now();
    let changed = false;
    for (const name of this.wanted.keys()) {
      const previous = this.outcomes.get(name);
      if (!this.wanted.has(name) || (previous && !previous.error && !checksAll)) continue;
      const outcome = await this.point(name).catch((error: unknown) => previous ?? this.failure(error));
      this.outcomes.set(name, outcome);
      changed ||= !Bun.deepEquals(outcome, previous);
    }
    if (changed) this.onChange();

    // A link that cannot be listed or removed leads nowhere now, so it may stay until the next check.
    const present = checksAll ? await listDirectory(this.directory).catch(() => []) : [];
    for (const name of new Set([...this.outcomes.keys(), ...present])) {
      if (this.wanted.has(name)) continue;
      this.outcomes.delete(name);
      if (!this.isHeld(name)) await this.unlink(name);
    }
  });

  /** Rejects if the link cannot be read, which says nothing against one that was right before. */
  private async point(name: string): Promise<Outcome> {
    const [path, wanted] = [join(this.directory, name), join(this.targets, name)];
    // Waits for the removals that were asked for earlier, also by another instance.
    await inOrder(this.directory, async () => {});
    const target = await readlink(path);
    if (target === wanted || !this.wanted.has(name)) return {};
    const create = (at: string): Promise<void> => fs.symlink(wanted, at);
    try {
      await inOrder(this.directory, () => withDirectory(path, create).catch(() => replace(path, create)));
      return {};
    } catch (error) {
      if (target === this.wanted.get(name)) return { ...this.failure(error), target };
      // On a full disk, a wrong link can still be removed.
      if (target !== undefined) await this.unlink(name);
      return this.failure(error);
    }
  }

  private async unlink(name: string): Promise<void> {
    await inOrder(this.directory, () => fs.unlink(join(this.directory, name))).catch(() => {});
  }

  private failure(error: unknown): Outcome {
    return { error: cannot(`keep its link in ${this.directory}`, error).message };
  }
}
