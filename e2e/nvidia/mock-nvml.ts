import { appendFileSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { $ } from "bun";
import { write } from "../../src/testing/write.ts";

/** Lines of a `mig-N` file. */
export const MIG = {
  "1g.5gb": "0 1 1 4864",
  "3g.20gb": "2 3 3 20096",
  "1g.5gb+me": "7 1 1 4864",
  "1c.3g.20gb": "2 3 1 20096",
  "3g.20gb+gfx": "17 3 3 20096",
  unknown: "18 1 1 4864",
};

/** Compiles mock-nvml.c, and steers it. */
export class MockNvml {
  constructor(private readonly control: string) {
    mkdirSync(control, { recursive: true });
  }

  /** `controlSeenAs` is the control directory as the process that loads the library names it. */
  async install(directory: string, { controlSeenAs = this.control, defines = [] as string[] } = {}): Promise<void> {
    const library = join(directory, "libnvidia-ml.so.1");
    const flags = [`CONTROL="${controlSeenAs}"`, ...defines].map((define) => `-D${define}`);
    mkdirSync(directory, { recursive: true });
    await $`cc -shared -fPIC -Wall -Werror ${flags} -o ${library}.new ${join(import.meta.dir, "mock-nvml.c")}`;
    renameSync(`${library}.new`, library);
  }

  set(name: string, ...lines: string[]): void {
    renameSync(write(join(this.control, "new"), lines.join("\n")), join(this.control, name));
  }

  clear(name: string): void {
    rmSync(join(this.control, name));
  }

  /** Whether a process has the library open, which on a real GPU bars a reset. */
  get isOpen(): boolean {
    return Bun.spawnSync(["flock", "--nonblock", join(this.control, "open"), "true"]).exitCode !== 0;
  }

  raiseXid(gpu: number, xid: number, gpuInstance = -1, computeInstance = -1): void {
    appendFileSync(join(this.control, "xids"), `${gpu} ${xid} ${gpuInstance} ${computeInstance}\n`);
  }
}
