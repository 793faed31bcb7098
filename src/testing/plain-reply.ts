import type { ContainerAllocateResponse } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";

/** An Allocate reply in a short form for assertions, without its empty fields. */
export function plainReply({ envs, mounts, devices, annotations, cdiDevices }: ContainerAllocateResponse): object {
  const parts = {
    envs,
    annotations,
    mounts: mounts.map(
      ({ hostPath, containerPath, readOnly }) => `${hostPath}:${containerPath}:${readOnly ? "ro" : "rw"}`,
    ),
    devices: devices.map(({ hostPath, containerPath, permissions }) => `${hostPath}:${containerPath}:${permissions}`),
    cdiDevices: cdiDevices.map(({ name }) => name),
  };
  return Object.fromEntries(Object.entries(parts).filter(([, part]) => Object.keys(part).length > 0));
}
