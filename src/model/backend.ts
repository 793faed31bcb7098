import type { Resource } from "./resource.ts";

export const APIS = ["device-plugin", "dra"] as const;
export type Api = (typeof APIS)[number];

export const API_NAMES: Record<Api, string> = { "device-plugin": "the device plugin API", dra: "DRA" };

export interface RegistrationStatus {
  readonly registered: boolean;
  /** When the resource was registered, or else when it lost its registration, on the injected clock. */
  readonly since?: number;
  readonly socket?: string;
  readonly backoffMs: number;
}

/** Offers resources to kubelet through one API: the device plugin API or DRA. */
export interface Backend {
  /** With `holdersOnly`, the resource is moving to the other API: it has only the held replicas, and takes no new pod. */
  offer(resource: Resource, holdersOnly?: boolean): void;
  withdraw(name: string): void;
  /** True until a withdrawal is complete. */
  isServing(name: string): boolean;
  registrationStatus(name: string): RegistrationStatus;
}
