import { join } from "node:path";
import { DEFAULT_DEVICE_PLUGINS_DIRECTORY } from "../kubelet/default-socket.ts";
import type { KubeletDirectories } from "../kubelet/directories.ts";
import { shorten } from "../model/names.ts";
import type { Resource } from "../model/resource.ts";
import { MAX_SOCKET_PATH_BYTES, oneOffEnding } from "../runtime/unix-socket.ts";

/** A resource's socket path, shortened with a hash to fit the length limit both here and as kubelet sees it. */
export function socketPath(
  directories: KubeletDirectories,
  { route, socket }: Pick<Resource, "route" | "socket">,
  name: "stable" | "one-off",
): string {
  const directory = route === "direct" ? directories.devicePlugins : directories.pluginsRegistry;
  const asKubeletSeesIt = route === "direct" ? DEFAULT_DEVICE_PLUGINS_DIRECTORY : directory;
  const ending = name === "stable" ? ".sock" : oneOffEnding();
  const longest = Math.max(...[directory, asKubeletSeesIt].map((path) => Buffer.byteLength(join(path, ending))));
  return join(directory, shorten(socket.replace(/\.sock$/, ""), MAX_SOCKET_PATH_BYTES - longest) + ending);
}
