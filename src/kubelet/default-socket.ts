/** Kubelet hard-codes this one: it does not follow `--root-dir`. */
export const DEFAULT_DEVICE_PLUGINS_DIRECTORY = "/var/lib/kubelet/device-plugins";

export const KUBELET_SOCKET = "kubelet.sock";

/** Whether kubelet answers at its usual place. It uses none of Node's modules, which take longer to load than Bun does. */
export function isDefaultKubeletUp(): Promise<boolean> {
  const unix = `${DEFAULT_DEVICE_PLUGINS_DIRECTORY}/${KUBELET_SOCKET}`;
  return Bun.connect({ unix, socket: { data() {} } }).then(
    () => true,
    () => false,
  );
}
