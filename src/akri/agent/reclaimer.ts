import type { Allocation } from "../../allocations/allocation.ts";
import type { AllocationTracker } from "../../allocations/tracker.ts";
import { replyOf } from "../../kubelet/checkpoint.ts";
import type { Log } from "../../runtime/log.ts";
import type { Problems } from "../../runtime/problems.ts";
import type { ActiveConfiguration } from "./active-configuration.ts";

export interface ReclaimerOptions {
  readonly log: Log;
  readonly problems: Problems;
  readonly tracker: AllocationTracker;
  /** Makes kubelet rewrite its checkpoint. */
  readonly promptCheckpointWrite: () => void;
  readonly configurations: () => ActiveConfiguration[];
}

/** Frees the slots whose pods have ended, by comparing the reservations with the tracker's allocations. */
export class Reclaimer {
  constructor(private readonly options: ReclaimerOptions) {}

  /** Has the tracker poll kubelet at least once, and then for as long as there are reservations. */
  wake(): void {
    this.options.tracker.pollWhile(this, this.options.configurations().length > 0, () => this.check());
  }

  close(): void {
    this.options.tracker.pollWhile(this, false);
    this.options.problems.set("slots", undefined, []);
  }

  private check(): void {
    const { tracker, configurations, problems } = this.options;
    const error = tracker.podListError ?? tracker.readErrorFor("device-plugin");
    for (const configuration of configurations()) {
      if (error) configuration.reservations.extendAll();
      else this.reclaim(configuration);
    }
    const hasReservations = configurations().some(({ reservations }) => reservations.all().length > 0);
    problems.set("slots", undefined, error && hasReservations ? [`no slot can be freed: ${error}`] : []);
    if (!error && !hasReservations) tracker.pollWhile(this, false);
  }

  private reclaim(configuration: ActiveConfiguration): void {
    const { tracker, promptCheckpointWrite, log } = this.options;
    const { reservations, resources } = configuration;
    for (const allocation of [...resources.offered.keys()].flatMap((name) => tracker.of(name))) {
      configuration.adopt(allocation, Object.keys(replyOf(allocation).envs));
    }

    const holders = reservations.all().map((reservation): Allocation[] => {
      const { resource, replicaId } = configuration.allocationOf(reservation);
      const own = tracker.of(resource).filter((allocation) => allocation.replicaId === replicaId);
      if (own.length > 0) reservations.confirm(reservation);
      return own;
    });
    // Until kubelet next writes its checkpoint, that can lack a new pod or keep one that has ended.
    if (holders.some((own) => !own.some(({ inPodList }) => inPodList))) promptCheckpointWrite();

    const freed = reservations.overdue();
    for (const reservation of freed) {
      reservations.release(reservation);
      log("debug", "freed a slot that no pod holds", { slot: reservation.slot });
    }
    if (freed.length > 0) configuration.reservationsChanged(freed.map(({ instance }) => instance));
  }
}
