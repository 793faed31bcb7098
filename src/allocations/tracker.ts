import { type Directories, stateDirectoryOf } from "../config/config.ts";
import type { KubeletDirectories } from "../kubelet/directories.ts";
import type { ListedContainer, PodName, PodResources } from "../kubelet/pod-resources.ts";
import type { Api } from "../model/backend.ts";
import { deviceBehind, type Resource } from "../model/resource.ts";
import type { Clock } from "../runtime/clock.ts";
import { CoalescingTimer } from "../runtime/coalescing-timer.ts";
import { messageOf } from "../runtime/errors.ts";
import type { FileWatcher, Watch } from "../runtime/file-watcher.ts";
import type { Problems } from "../runtime/problems.ts";
import { sharedCall } from "../runtime/shared-call.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { type Allocation, identityOf } from "./allocation.ts";
import { AllocationFiles, type FileContents } from "./allocation-files.ts";
import { writeHeld } from "./held-file.ts";
import { joinPodList } from "./pod-list.ts";

const POLL_MS = 5000;
/** Kubelet rewrites its checkpoint for every device list, so a burst of file events is read once. */
const FILE_DELAY_MS = 100;

export interface TrackerOptions {
  readonly clock: Clock;
  readonly files: FileWatcher;
  readonly problems: Problems;
  readonly directories: Pick<Directories, "state">;
  readonly kubelet: KubeletDirectories;
  readonly podResources: Pick<PodResources, "list" | "podNames">;
  /** Sends kubelet a device list again, which makes it drop finished pods from its checkpoint and add new ones. */
  readonly promptCheckpointWrite: () => void;
  /** Resolves to a message if another agent serves the resource. Its files are then only read. */
  readonly lockedByOtherAgent: (resource: string) => Promise<string | undefined>;
}

/**
 * The one owner of which container holds which hardware, through either API. It joins kubelet's checkpoint, the
 * prepared DRA claims and kubelet's pod list, and answers from memory. It follows the files all the time, but polls the
 * pod list only when it must (see `needsPoll`), because all of kubelet's clients share one rate limit.
 */
export class AllocationTracker {
  /** Why the last read of the pod list failed. The list before it is still used. */
  podListError?: string;
  private podList?: readonly ListedContainer[];
  private contents: FileContents = { allocations: [], heldFiles: new Map(), claimErrors: new Map(), errors: [] };
  private byResource = new Map<string, readonly Allocation[]>();
  /** This agent's resources. Their devices supply the hardware keys. */
  private readonly resources = new Map<string, Resource>();
  private readonly subscribers = new Set<(resource: string) => void>();
  private readonly waiters = new Map<object, (() => void) | undefined>();
  private readonly allocationFiles: AllocationFiles;
  private readonly watch: Watch;
  private readonly fileTimer: CoalescingTimer;
  private readonly polls: WorkQueue<void>;
  private writeErrors: readonly string[] = [];
  private closed = false;

  constructor(private readonly options: TrackerOptions) {
    const { clock, files, kubelet, directories } = options;
    this.allocationFiles = new AllocationFiles(kubelet, directories);
    this.polls = new WorkQueue({
      clock,
      backoff: { firstMs: 250, capMs: POLL_MS },
      handle: () => this.poll(),
      onError() {},
    });
    this.fileTimer = new CoalescingTimer(clock, () => void this.readFiles());
    this.watch = files.watch(() => this.fileTimer.set(FILE_DELAY_MS));
  }

  /** Includes the allocations of other plugins, and of resources that are no longer configured. */
  all(): Allocation[] {
    return [...this.byResource.values()].flat();
  }

  of(resource: string): readonly Allocation[] {
    return this.byResource.get(resource) ?? [];
  }

  /** Says which file cannot be read, if the resource may have holders through this API beyond the last known ones. */
  readErrorFor(api: Api, resource = ""): string | undefined {
    return api === "dra" ? this.contents.claimErrors.get(resource) : this.contents.checkpointError;
  }

  /** Calls back with each resource whose allocations have changed. */
  subscribe(onChange: (resource: string) => void): void {
    this.subscribers.add(onChange);
  }

  /** Has the pod list polled, starting now, until `waiter` says that it no longer waits. `onRead` follows each read. */
  pollWhile(waiter: object, waiting: boolean, onRead?: () => void): void {
    if (!waiting) this.waiters.delete(waiter);
    else if (!this.waiters.has(waiter)) {
      this.waiters.set(waiter, onRead);
      this.polls.add();
    }
  }

  /** Takes a resource's devices, to learn the hardware behind its allocations. It reads no file. */
  setDevices(name: string, resource: Resource | undefined): void {
    if (resource) this.resources.set(name, resource);
    else this.resources.delete(name);
    const described = this.of(name).map((allocation) => this.withHardware(allocation));
    if (Bun.deepEquals(described, this.of(name))) return;
    this.byResource.set(name, described);
    this.fileTimer.set(FILE_DELAY_MS);
    this.notify(name);
  }

  /** Reads the files now, without waiting for their events or for kubelet. Nothing is known before the first call. */
  readonly readFiles: () => Promise<void> = sharedCall(async () => {
    if (this.closed) return;
    const contents = await this.watch.track((notice) => this.allocationFiles.read(notice));
    const podNames = contents.allocations.length > 0 ? await this.options.podResources.podNames() : new Map();
    if (this.update(contents, podNames) && this.needsPoll()) this.polls.add();
    void this.save();
  });

  /** Resolves after a read of the pod list and the files that began after this call. It never rejects. */
  readonly refresh: () => Promise<void> = sharedCall(async () => {
    const starting = [...this.allocationFiles.startingPods];
    try {
      [this.podList, this.podListError] = [await this.options.podResources.list(), undefined];
      for (const podUid of starting) this.allocationFiles.startingPods.delete(podUid);
    } catch (error) {
      this.podListError = messageOf(error);
    }
    await this.readFiles();
    for (const onRead of [...this.waiters.values()]) onRead?.();
  });

  /** Reads once more first, so that held.json has a pod that was admitted just now. */
  async close(): Promise<void> {
    for (const listeners of [this.subscribers, this.waiters]) listeners.clear();
    this.fileTimer.close();
    void this.polls.stop();
    await this.readFiles();
    this.closed = true;
    this.watch.close();
    await this.save();
  }

  private async poll(): Promise<Outcome> {
    if (!this.needsPoll()) return undefined;
    await this.refresh();
    if (!this.needsPoll()) return undefined;
    if (this.podListError) throw new Error(this.podListError);
    const mayBeStale =
      this.contents.checkpointError || this.all().some(({ podUid, inPodList }) => podUid && !inPodList);
    if (mayBeStale && this.waiters.size > 0) this.options.promptCheckpointWrite();
    return { againInMs: POLL_MS };
  }

  /** Besides the waiters, the poll follows any holder that is known only from the pod list, since no file shows its end. */
  private needsPoll(): boolean {
    if (this.waiters.size > 0 || this.contents.checkpointError || this.allocationFiles.startingPods.size > 0)
      return true;
    return this.all().some(({ podUid, claimUid }) => !podUid && !claimUid);
  }

  /** Rebuilds the allocations from the files and the last pod list, and says whether anything changed. */
  private update(contents: FileContents, podNames: ReadonlyMap<string, PodName>): boolean {
    const [before, previous] = [this.byResource, this.contents];
    this.contents = contents;
    const { allocations, checkpointError, claimErrors } = this.contents;
    const joined = joinPodList(allocations, this.podList, podNames).map((one) => this.withHardware(one));
    this.byResource = Map.groupBy(joined, ({ resource }) => resource);
    this.report();
    const names = new Set(
      [before, this.byResource, previous.claimErrors, claimErrors].flatMap((map) => [...map.keys()]),
    );
    const changed = [...names].filter(
      (name) =>
        !Bun.deepEquals(
          [before.get(name), previous.claimErrors.get(name)],
          [this.byResource.get(name), claimErrors.get(name)],
        ),
    );
    for (const name of changed) this.notify(name);
    return changed.length > 0 || checkpointError !== previous.checkpointError;
  }

  /** Takes the keys from the device if it is there, or else from the last time that it was. */
  private withHardware(allocation: Allocation): Allocation {
    const { resource: name, replicaId } = allocation;
    const resource = this.resources.get(name);
    const device = resource && deviceBehind(resource, replicaId);
    if (device?.hardware?.length) {
      return { ...allocation, deviceId: device.id, hardware: device.hardware, identity: identityOf(device) };
    }
    const isKnown = (one: Allocation): boolean => one.replicaId === replicaId && one.hardware.length > 0;
    const known = this.of(name).find(isKnown) ?? this.contents.heldFiles.get(name)?.find(isKnown);
    const { deviceId, hardware, identity } = known ?? { ...allocation, deviceId: device?.id ?? allocation.deviceId };
    return { ...allocation, deviceId, hardware, identity };
  }

  /** Brings each held.json up to date. A failed write is tried again after the next read. */
  private readonly save: () => Promise<void> = sharedCall(async () => {
    const { directories, lockedByOtherAgent } = this.options;
    const { heldFiles } = this.contents;
    const write = (name: string): Promise<void> =>
      writeHeld(stateDirectoryOf(directories, name), heldFiles.get(name) ?? [], this.of(name));
    const errors: string[] = [];
    for (const name of new Set([...this.byResource.keys(), ...heldFiles.keys()])) {
      if (this.resources.has(name)) await write(name).catch((error: unknown) => errors.push(messageOf(error)));
      // The file of a removed resource goes with its last holder. One that stays is harmless.
      else if (!this.byResource.has(name))
        await lockedByOtherAgent(name)
          .then((conflict) => (conflict ? undefined : write(name)))
          .catch(() => {});
    }
    this.writeErrors = errors;
    this.report();
  });

  private report(): void {
    const { checkpointError, errors } = this.contents;
    const unread = checkpointError ? [`${checkpointError}; the last known allocations still count`] : [];
    this.options.problems.set("holders", undefined, [...new Set([...unread, ...errors, ...this.writeErrors])]);
  }

  private notify(resource: string): void {
    for (const onChange of this.subscribers) onChange(resource);
  }
}
