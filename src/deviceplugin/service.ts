import type { MessageInitShape } from "@bufbuild/protobuf";
import { Code, ConnectError, type ConnectRouter, type HandlerContext } from "@connectrpc/connect";
import type { ContainerEdits, Device } from "../model/device.ts";
import type { Resource } from "../model/resource.ts";
import {
  type ContainerAllocateResponseSchema,
  DevicePlugin,
  type DevicePluginOptionsSchema,
  type ListAndWatchResponse,
} from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { Registration } from "../rpc/gen/pluginregistration/v1_pb.ts";
import { connectionSignal, streamSignal } from "../rpc/server.ts";
import { type Clock, within } from "../runtime/clock.ts";
import type { Latest } from "../runtime/latest.ts";
import { haveSameList, toDeviceList } from "./device-list.ts";
import type { EndpointEvents } from "./host.ts";
import { KEEP_LISTED_MS, RecentAllocations } from "./recent-allocations.ts";

export const API_VERSION = "v1beta1";

/** Kubelet sets no deadline on Allocate, and admits no other pod while it waits. */
const ALLOCATE_LIMIT_MS = 5000;
const MAX_QUOTED_ID_LENGTH = 80;

export interface ServiceOptions {
  readonly resource: Latest<Resource>;
  readonly events: EndpointEvents;
  readonly clock: Clock;
  /** Called once per container, with the error if it got nothing. */
  readonly onAllocate: (ids: readonly string[], error?: string) => void;
}

/** The device plugin API for one resource, answered from its latest snapshot. */
export function addPluginRoutes(router: ConnectRouter, { resource, events, clock, onAllocate }: ServiceOptions): void {
  // Connections that have asked for the options. Kubelet does so before ListAndWatch; a debugging client does not.
  const aboutToList = new WeakSet<AbortSignal>();
  const options = optionsOf(resource.get());
  const recent = new RecentAllocations(clock);

  async function* listAndWatch(context: HandlerContext): AsyncGenerator<ListAndWatchResponse> {
    const ended = streamSignal(context);
    const stream = aboutToList.delete(connectionSignal(context)) ? events.streamOpened() : undefined;
    if (ended.aborted) return stream?.ended();
    // Not in a `finally`: the generator stays suspended while a write to a dead client is pending.
    ended.addEventListener("abort", () => stream?.ended());

    let sent: Resource | undefined;
    for await (const latest of resource.values(ended)) {
      const current = recent.addTo(latest);
      // Wakes this loop when the replicas that were added may go.
      if (current !== latest) clock.after(KEEP_LISTED_MS, () => resource.set({ ...resource.get() }));
      // An unchanged list is not sent, since kubelet rewrites its checkpoint for each one.
      if (!sent || !haveSameList(sent, current)) yield toDeviceList(current);
      if (!sent) stream?.listSent();
      sent = current;
    }
  }

  async function allocate(ids: readonly string[]): Promise<MessageInitShape<typeof ContainerAllocateResponseSchema>> {
    const current = resource.get();
    recent.add(current, ids, ALLOCATE_LIMIT_MS);
    try {
      const pending = current.allocate(lookUp(current, ids));
      const edits = pending instanceof Promise ? await within(clock, ALLOCATE_LIMIT_MS, pending, timeOut) : pending;
      onAllocate(ids);
      return toContainerResponse(edits);
    } catch (error) {
      onAllocate(ids, ConnectError.from(error).rawMessage);
      throw error;
    } finally {
      recent.add(current, ids, 0);
    }
  }

  router.service(DevicePlugin, {
    getDevicePluginOptions(_, context) {
      const connection = connectionSignal(context);
      if (!aboutToList.has(connection)) {
        aboutToList.add(connection);
        connection.addEventListener("abort", () => aboutToList.delete(connection) && events.closedBeforeList());
      }
      return options;
    },
    listAndWatch: (_, context) => listAndWatch(context),
    getPreferredAllocation: async ({ containerRequests }) => ({
      containerResponses: await Promise.all(
        containerRequests.map(async (request) => ({
          deviceIDs: await resource.get().prefer?.({
            available: request.availableDeviceIDs,
            required: request.mustIncludeDeviceIDs,
            size: request.allocationSize,
          }),
        })),
      ),
    }),
    allocate: async ({ containerRequests }) => ({
      containerResponses: await Promise.all(containerRequests.map(({ devicesIds }) => allocate(devicesIds))),
    }),
    preStartContainer({ devicesIds }) {
      if (!resource.get().checkBeforeStart) return {};
      const unhealthy = lookUp(resource.get(), devicesIds).find(({ unhealthyReason }) => unhealthyReason !== undefined);
      if (!unhealthy) return {};
      throw new ConnectError(
        `device ${unhealthy.id} is unhealthy: ${unhealthy.unhealthyReason}`,
        Code.FailedPrecondition,
      );
    },
  });

  if (resource.get().route !== "plugin-watcher") return;
  router.service(Registration, {
    getInfo: () => ({ type: "DevicePlugin", name: resource.get().name, supportedVersions: [API_VERSION] }),
    notifyRegistrationStatus({ pluginRegistered, error }) {
      if (!pluginRegistered) events.refused(error);
      return {};
    },
  });
}

export function optionsOf(resource: Resource): MessageInitShape<typeof DevicePluginOptionsSchema> {
  return { preStartRequired: resource.checkBeforeStart, getPreferredAllocationAvailable: !!resource.prefer };
}

function lookUp({ name, slots }: Resource, ids: readonly string[]): Device[] {
  return ids.map((id) => {
    const device = slots.get(id);
    if (device) return device;
    const quoted = JSON.stringify(id.slice(0, MAX_QUOTED_ID_LENGTH));
    throw new ConnectError(`${name} has no device ${quoted}`, Code.InvalidArgument);
  });
}

function timeOut(): never {
  throw new ConnectError(`the allocation took longer than ${ALLOCATE_LIMIT_MS / 1000} s`, Code.DeadlineExceeded);
}

function toContainerResponse(edits: ContainerEdits): MessageInitShape<typeof ContainerAllocateResponseSchema> {
  return {
    envs: edits.env,
    mounts: [...edits.mounts],
    devices: [...edits.nodes],
    annotations: edits.annotations,
    cdiDevices: edits.cdiDevices.map((name) => ({ name })),
  };
}
