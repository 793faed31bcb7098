import { chmodSync, closeSync, fstatSync, openSync, renameSync, type Stats, statSync } from "node:fs";
import { connect, createServer, type Server, type Socket } from "node:net";
import { dirname, join } from "node:path";
import { cannot, errorCode, isMissing } from "./errors.ts";
import { listDirectory, lstat, removeFile } from "./files.ts";

/** `sun_path`, less its NUL. */
export const MAX_SOCKET_PATH_BYTES = 107;

/** Linux's flag for a handle on a file's name alone, which even a socket can be opened with. */
const O_PATH = 0o10000000;

const ONE_OFF_ENDING = /\.dpd-[0-9a-f]{6}\.sock$/;

/** The ending of a socket name that is used once. It also tells such sockets from other plugins'. */
export function oneOffEnding(): string {
  return `.dpd-${crypto.randomUUID().slice(0, 6)}.sock`;
}

export function isOneOff(name: string): boolean {
  return ONE_OFF_ENDING.test(name);
}

/** A Unix socket's path, or a TCP port. */
export type Address = string | { readonly host: string; readonly port: number };

/** The signal ends the attempt, or the connection. */
export function dial(address: Address, signal?: AbortSignal): Promise<Socket> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const socket = connect(typeof address === "string" ? { path: address } : address, () => resolve(socket));
    socket.on("error", reject);
    signal?.addEventListener("abort", () => {
      socket.destroy();
      reject(signal.reason);
    });
  });
}

/** A socket file outlives its process, so only connecting tells. An unclear answer, such as a full backlog, is a yes. */
export async function isServed(path: string): Promise<boolean> {
  try {
    (await dial(path)).destroy();
    return true;
  } catch (error) {
    return !(isMissing(error) || errorCode(error) === "ECONNREFUSED");
  }
}

export async function removeIfDead(path: string): Promise<void> {
  const before = lstat(path);
  if (before?.isSocket() && !(await isServed(path)) && isSameFile(before, lstat(path))) removeFile(path);
}

export interface Listener {
  readonly path: string;
  /** False once the file has been deleted, renamed or replaced, which the listening socket itself never notices. */
  isReachable(): boolean;
  /** Removes the file, and never a successor's. Connections already accepted stay open. */
  close(): void;
}

/**
 * Listens on `path`, for this user only, unless another process does. The socket is bound under a passing name and
 * renamed: it appears ready for use, and the runtime, which unlinks the bound name on close, cannot hit a successor.
 */
export async function listen(path: string, onConnection: (socket: Socket) => void): Promise<Listener> {
  const directory = dirname(path);
  const passing = join(directory, oneOffEnding());
  const server = createServer(onConnection);
  let file: number | undefined;
  try {
    if (Math.max(Buffer.byteLength(path), Buffer.byteLength(passing)) > MAX_SOCKET_PATH_BYTES) {
      throw new Error(`a socket's path is limited to ${MAX_SOCKET_PATH_BYTES} bytes; use a shorter directory`);
    }
    statSync(directory); // Binding would report a missing directory as "permission denied".
    const existing = lstat(path);
    if (existing && !existing.isSocket()) throw new Error("a file that is not a socket is in the way");
    if (existing && (await isServed(path))) throw new Error("another process is serving it");
    await bind(server, passing);
    chmodSync(passing, 0o600);
    file = openSync(passing, O_PATH);
    renameSync(passing, path);
  } catch (error) {
    server.close();
    if (file !== undefined) closeSync(file);
    // A one-off name would make the same failure read differently each time.
    throw cannot(isOneOff(path) ? `listen in ${directory}` : `listen on ${path}`, error);
  }

  const own = fstatSync(file);
  let closed = false;
  const isOwn = (candidate: string): boolean => isSameFile(own, lstat(candidate));
  return {
    path,
    isReachable: () => isOwn(path),
    close() {
      if (closed) return;
      closed = true;
      try {
        // Kubelet's wipe leaves nothing to look for, and looking would cost each of many sockets a whole listing.
        if (fstatSync(file).nlink === 0) return;
        // While the socket is open its inode number cannot be reused, so this finds it under any new name.
        const names = isOwn(path) ? [path] : listDirectory(directory).map((name) => join(directory, name));
        for (const name of names.filter(isOwn)) removeFile(name);
      } finally {
        closeSync(file);
        server.close();
      }
    },
  };
}

function bind(server: Server, path: string): Promise<void> {
  return new Promise((resolve, reject) => {
    server.on("error", reject);
    server.listen(path, resolve);
  });
}

function isSameFile(one: Stats | undefined, other: Stats | undefined): boolean {
  return one !== undefined && other !== undefined && one.dev === other.dev && one.ino === other.ino;
}
