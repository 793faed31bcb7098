import type { Resource } from "./resource.ts";

export const APIS = ["device-plugin", "dra"] as const;
export type Api = (typeof APIS)[number];

export interface RegistrationStatus {
  readonly registered: boolean;
  /** When it was registered, or else when it was lost, on the injected clock. */
  readonly since?: number;
  readonly socket?: string;
  readonly backoffMs: number;
}

/** One of the APIs through which Kubernetes is offered devices. Each keeps books of its own. */
export interface Backend {
  offer(resource: Resource): void;
  /** For a resource that is moving to the other face. It is given with only the replicas that are held. */
  offerToHolders(resource: Resource): void;
  withdraw(name: string): void;
  /** True until a withdrawal is complete. */
  isServing(name: string): boolean;
  /** The replicas that pods hold through this face. */
  heldIds(name: string): ReadonlySet<string> | Promise<ReadonlySet<string>>;
  /** Why `heldIds` may be missing some. */
  doubtOver?(name: string): string | undefined;
  /** Every device that pods hold through this face, by ID, with its resource: also one that is no longer offered. */
  heldDevices(): ReadonlyMap<string, string>;
  registrationStatus(name: string): RegistrationStatus;
}
