import { chmodSync, mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { FakeSysfs } from "../fake-sysfs.ts";
import { GpuHost, uuid } from "../nvidia/gpu-host.ts";
import { write } from "../write.ts";
import { readTree, type Tree } from "./tree.ts";

const makeNode = (path: string): void => chmodSync(write(path), 0o666);

/**
 * The invented hardware that a release is recorded on. After the reboot it is arranged so that only the stored files
 * can give the old answers: the nodes are renumbered, and a twin has gone. The boot ID stays, since a new one
 * would clear the GPU's stored fault.
 */
export function machine(rebooted: boolean): Tree {
  const root = mkdtempSync("/tmp/dpd-");
  const sysfs = new FakeSysfs(root, makeNode);
  const tty = (number: number): string => `ttyUSB${rebooted ? 9 - number : number}`;
  sysfs.stick(rebooted ? "1-7" : "1-1", tty(0), "A");
  sysfs.stick("1-2", tty(1), "B");
  sysfs.stick("1-3", tty(2), "TWIN");
  if (!rebooted) sysfs.stick("1-4", tty(3), "TWIN");
  for (const [index, serial] of ["C", "D"].entries()) {
    const meter = sysfs.usb(`1-5.${index + 1}`, { idVendor: "0403", idProduct: "6001", product: "Meter", serial });
    sysfs.serialPort(meter, tty(4 + index));
    const camera = sysfs.usb(`1-6.${index + 1}`, { idVendor: "046d", idProduct: "0825" });
    const [node, parent] = [`video${index}`, sysfs.usbInterface(camera, 0, "uvcvideo")];
    sysfs.add(`${parent}/video4linux/${node}`, "video4linux", { node, attributes: { index: "0" } });
  }
  sysfs.usb("1-8", { idVendor: "1a6e", idProduct: "089a" });
  const accelerator = sysfs.pci("0000:03:00.0", "apex", { vendor: "0x1ac1", device: "0x089a", numa_node: "1" });
  sysfs.add(`${accelerator}/apex/apex_0`, "apex", { node: "apex_0" });
  // `paths` takes only real nodes, so this modem has the number of /dev/urandom.
  const modem = sysfs.usb("1-9", { idVendor: "2c7c", idProduct: "0125", serial: "M" });
  sysfs.serialPort(modem, "ttyACM0", { number: "1:9" });
  symlinkSync("/dev/urandom", join(root, "dev/modem"));
  for (const name of ["sensor0", "sensor1"]) makeNode(join(root, "dev", name));
  write(join(root, "sys/devices/system/cpu/isolated"), "2-3,6\n");
  write(join(root, "sys/devices/system/cpu/cpu6/node1/cpulist"), "4-7\n");

  const gpus = new GpuHost(join(root, "driver"), "$ROOT/driver");
  gpus.installSmi([{}, {}, { migs: ["1g.5gb", "1g.5gb"] }, {}, { model: "NVIDIA L4", memoryMiB: 24576 }]);
  gpus.installCtk({ gpu: { [uuid(3)]: {} } });
  for (const name of ["ctl", "-uvm", 0, 1, 2, 3, 4]) makeNode(gpus.path(`dev/nvidia${name}`));
  gpus.listMigNodes(2);

  const tree = readTree(root);
  rmSync(root, { recursive: true });
  return tree;
}
