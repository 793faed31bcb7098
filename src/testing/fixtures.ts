import { afterEach } from "bun:test";
import { mkdirSync, mkdtempSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { asText } from "../runtime/log.ts";
import { Problems } from "../runtime/problems.ts";
import { selfCommand } from "../runtime/self.ts";
import { write } from "./write.ts";

const cleanUps = [];

// bunfig.toml preloads this file, so the hook serves every test file.
afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});

export function afterTest(cleanUp) {
  cleanUps.push(cleanUp);
}

/** Under /tmp whatever TMPDIR says, to leave room for socket paths. */
export function scratchDirectory() {
  const directory = mkdtempSync("/tmp/dpd-");
  afterTest(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

export { write };

/** Stands in for mknod, which needs root, with a symlink to a real device node. */
export function plug(path, target = "/dev/null") {
  mkdirSync(dirname(path), { recursive: true });
  symlinkSync(target, path);
  return path;
}

export function recordLog() {
  const lines = [];
  const log = (level, message, fields) => level !== "debug" && lines.push(asText(message, fields));
  return { lines, log, problems: new Problems(log) };
}

export function device(id, more = {}) {
  return { id, numaNodes: [], attributes: {}, nodes: [], ...more };
}

/** Starts the command line in a process of its own. */
export function spawnCli(args, options = {}) {
  const child = Bun.spawn(selfCommand(...args), {
    stdout: "pipe",
    stderr: "pipe",
    cwd: options.cwd,
    env: { PATH: process.env.PATH, ...options.env },
  });
  const output = { stdout: "", stderr: "" };
  const drained = ["stdout", "stderr"].map(async (name) => {
    for await (const text of child[name].pipeThrough(new TextDecoderStream())) output[name] += text;
  });
  const finished = Promise.all([child.exited, ...drained]).then(([status]) => ({ status, ...output }));
  afterTest(() => {
    child.kill("SIGKILL");
    return child.exited;
  });
  return { child, output, finished };
}

export function cli(...args) {
  return spawnCli(args).finished;
}

export function configFile(text) {
  return write(join(scratchDirectory(), "config.yaml"), text);
}

/** Puts a FIFO in a file's place, so that reading it hangs. Only a spawned process may read it. */
export function hangOn(path) {
  // Moved into place, so that an agent that is running never finds the file empty or missing.
  const fifo = join(scratchDirectory(), "fifo");
  Bun.spawnSync(["mkfifo", fifo]);
  mkdirSync(dirname(path), { recursive: true });
  renameSync(fifo, path);
  return path;
}
