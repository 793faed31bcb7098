import { readFileSync } from "node:fs";
import { join } from "node:path";
import { $ } from "bun";
import { eventually } from "../src/testing/eventually.ts";

const VM = join(import.meta.dir, "vm");

/** Everything takes longer on an emulated processor. */
export const LIMIT_MS = 180_000;

/** The node with its own kernel, as the tests drive it. It needs a running cluster. */
export class Machine {
  private constructor(private readonly directory: string) {}

  static async up(): Promise<Machine> {
    return new Machine((await $`${VM} up`.text()).trim());
  }

  async down(): Promise<void> {
    await $`${VM} down`;
  }

  async run(...command: string[]): Promise<string> {
    return (await $`${VM} exec ${command}`.text()).trim();
  }

  async write(path: string, content: string): Promise<void> {
    await $`${VM} exec install -D -m 644 /dev/stdin ${path} < ${Buffer.from(content)}`;
  }

  /** Adds a device of QEMU's, such as `edu,id=card,bus=slot0`. */
  plug(device: string): Promise<void> {
    // QEMU refuses the ID until the guest has let go of the last device that had it.
    return eventually(() => this.monitor(`device_add ${device}`), LIMIT_MS);
  }

  unplug(id: string): Promise<void> {
    return this.monitor(`device_del ${id}`);
  }

  /** What has been written to the serial stick on this wire. */
  wire(name: string): string {
    return readFileSync(join(this.directory, `wire${name}`), "latin1");
  }

  async powerCut(): Promise<void> {
    await $`${VM} power-cut`;
  }

  private async monitor(command: string): Promise<void> {
    const answer = (await $`${VM} qemu ${command}`.text()).trim();
    if (answer) throw new Error(`QEMU answers ${command} with: ${answer}`);
  }
}
