import { dlopen } from "bun:ffi";
import { closeSync, existsSync, openSync } from "node:fs";

const LOOP_CTL_ADD = 0x4c80;
const LOOP_CTL_REMOVE = 0x4c81;
/** Far above the numbers that the machine's own users get. */
const FIRST_NUMBER = 7000;

/** Real kernel devices to plug in and out. They are the machine's, so each one added is removed again. */
export class LoopDevices implements Disposable {
  private readonly libc = dlopen("libc.so.6", { ioctl: { args: ["int", "u64", "u64"], returns: "int" } });
  private readonly control = openSync("/dev/loop-control", "r+");
  private readonly added: number[] = [];

  unusedNumbers(amount: number): number[] {
    return Array.from({ length: 1000 }, (_, offset) => FIRST_NUMBER + offset)
      .filter((number) => !existsSync(`/sys/block/loop${number}`))
      .slice(0, amount);
  }

  add(number: number): void {
    this.request(LOOP_CTL_ADD, number);
    this.added.push(number);
  }

  removeAll(): void {
    for (const number of this.added.splice(0)) this.request(LOOP_CTL_REMOVE, number);
  }

  [Symbol.dispose](): void {
    this.removeAll();
    closeSync(this.control);
    this.libc.close();
  }

  private request(request: number, number: number): void {
    if (this.libc.symbols.ioctl(this.control, request, number) < 0) throw new Error(`the kernel refused loop${number}`);
  }
}
