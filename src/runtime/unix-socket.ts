import { chmodSync, closeSync, fstatSync, openSync, renameSync, type Stats, statSync } from "node:fs";
import { connect, createServer, type Server, type Socket } from "node:net";
import { dirname, join } from "node:path";
import { cannot, errorCode, isMissing } from "./errors.ts";
import { listDirectory, lstat, removeFile } from "./files.ts";

/** `sun_path`, less its NUL. */
export const MAX_SOCKET_PATH_BYTES = 107;

/** Opens a file only as a reference to its inode, which also works for a socket file. */
const O_PATH = 0o10000000;

const ONE_OFF_ENDING = /\.dpd-[0-9a-f]{6}\.sock$/;

/** A random suffix for a socket name that is used only once. It also marks the socket as devplugd's. */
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

/** Connects to see whether a process listens, since the file outlives it. An unclear error, such as EAGAIN, counts as yes. */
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
  /** Removes the socket file, unless another has replaced it. Connections already accepted stay open. */
  close(): void;
}

/**
 * Listens on `path`, for this user only, unless another process does. The socket is bound under a temporary name and
 * renamed. So it appears ready for use, and Bun, which unlinks the bound name on close, cannot remove a newer socket.
 */
export async function listen(path: string, onConnection: (socket: Socket) => void): Promise<Listener> {
  const directory = dirname(path);
  const temporary = join(directory, oneOffEnding());
  const server = createServer(onConnection);
  let file: number | undefined;
  try {
    if (Math.max(Buffer.byteLength(path), Buffer.byteLength(temporary)) > MAX_SOCKET_PATH_BYTES) {
      throw new Error(`a socket's path is limited to ${MAX_SOCKET_PATH_BYTES} bytes; use a shorter directory`);
    }
    statSync(directory); // Binding would report a missing directory as "permission denied".
    const existing = lstat(path);
    if (existing && !existing.isSocket()) throw new Error("a file that is not a socket is in the way");
    if (existing && (await isServed(path))) throw new Error("another process is serving it");
    await bind(server, temporary);
    chmodSync(temporary, 0o600);
    file = openSync(temporary, O_PATH);
    renameSync(temporary, path);
  } catch (error) {
    server.close();
    if (file !== undefined) closeSync(file);
    // Leaves out a random name, so that a repeated failure has the same message and is logged once.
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
        // The file is already deleted, as at a kubelet restart, so skip the listing of the directory.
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
