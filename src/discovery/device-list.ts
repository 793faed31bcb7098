import { type DiscoveredDevice, isVariable } from "../model/discovered.ts";
import type { Device } from "../rpc/gen/discovery/v0_pb.ts";

const MAX_DEVICES = 1000;
const MAX_ID_LENGTH = 1024;
const ABSOLUTE_PATH = /^\/\P{Cc}{0,4094}$/u;

/**
 * One bad device refuses the whole list, since leaving it out would take it from its pods. An error gives the device's
 * place and never its text, which may hold a credential.
 */
export function parseDeviceList(devices: readonly Device[]): DiscoveredDevice[] {
  if (devices.length > MAX_DEVICES) {
    throw new Error(`its list has ${devices.length} devices, and the limit is ${MAX_DEVICES}`);
  }
  return devices.map((device, index) => {
    const fault = faultOf(device);
    if (fault) throw new Error(`its list is invalid: device ${index + 1} ${fault}`);
    return {
      id: device.id,
      properties: { ...device.properties },
      mounts: device.mounts.map(({ hostPath, containerPath, readOnly }) => ({ hostPath, containerPath, readOnly })),
      nodes: device.deviceSpecs.map(({ hostPath, containerPath, permissions }) => ({
        hostPath,
        containerPath,
        permissions: permissions || "rw",
      })),
    };
  });
}

function faultOf({ id, properties, mounts, deviceSpecs }: Device): string | undefined {
  if (id === "") return "has no id";
  if (id.length > MAX_ID_LENGTH) return `has an id of more than ${MAX_ID_LENGTH} characters`;
  if (!Object.entries(properties).every(([name, value]) => isVariable(name, value))) {
    return "has a property that cannot be passed as a variable";
  }
  const paths = [...mounts, ...deviceSpecs].flatMap(({ hostPath, containerPath }) => [hostPath, containerPath]);
  if (!paths.every((path) => ABSOLUTE_PATH.test(path))) return "has a path that is not a plain absolute one";
  if (!deviceSpecs.every(({ permissions }) => /^[rwm]{0,3}$/.test(permissions))) {
    return "has permissions that are not letters from rwm";
  }
  return undefined;
}
