import { rmSync } from "node:fs";
import { eventually } from "../../src/testing/eventually.ts";
import type { FakeSysfs } from "../../src/testing/fake-sysfs.ts";
import type { Cluster } from "./cluster.ts";
import { type Container, deviceNumberIn } from "./containers.ts";
import { hangMount } from "./hung-mount.ts";

export const STICKS = "agent.test/stick";
export const STICK_REPLICAS = 50;
/** Every resource of the soak also looks for devices here. */
export const FAR_PATTERN = "/run/soak/far/*/tty*";

const [MACHINE, STATE, DROP_IN] = ["/run/soak/machine", "/run/soak/state", "/etc/devplugd/conf.d/soak.yaml"];
/** A stick keeps its numbers while its node's name changes, so a container's node shows which stick it got. */
const NUMBERS: Record<string, string> = { A: "1:8", B: "1:9" };

export type Fault = "brokenDropIn" | "hungMount" | "readOnlyState";

/** The files of the node under test: two USB sticks, a state directory and a drop-in, and the faults that they can have. */
export class SoakFaults {
  readonly directories = { state: STATE, sys: `${MACHINE}/sys`, dev: `${MACHINE}/dev`, udev: `${MACHINE}/udev` };
  readonly sticks = {
    name: STICKS,
    usb: { vendor: "10c4", subsystem: "tty" },
    replicas: STICK_REPLICAS,
    containerPath: "/dev/stick",
    envFromAttributes: { SERIAL: "serial" },
  };
  private readonly sysfs: FakeSysfs;
  private order = Object.keys(NUMBERS);
  private plugged: string[] = [];

  constructor(
    private readonly cluster: Cluster,
    private readonly dropIn: object,
  ) {
    this.sysfs = cluster.fakeSysfs(MACHINE);
  }

  async setUp(): Promise<void> {
    await this.cluster.run("sh", "-c", `mkdir -p ${STATE} && mount -t tmpfs tmpfs ${STATE}`);
    this.cluster.write(DROP_IN, JSON.stringify(this.dropIn));
    this.plug();
  }

  async tearDown(): Promise<void> {
    await this.cluster.systemctl("stop", "devplugd");
    rmSync(this.cluster.path(DROP_IN));
    await this.cluster.run("sh", "-c", `umount ${STATE} && rm -r /run/soak`);
  }

  /** Returns a function that ends the fault. */
  async inject(fault: Fault): Promise<() => unknown> {
    const { cluster } = this;
    switch (fault) {
      case "brokenDropIn":
        cluster.write(DROP_IN, "resourses: [");
        return () => cluster.write(DROP_IN, JSON.stringify(this.dropIn));
      case "hungMount":
        return (await hangMount(cluster, "/run/soak/far/share")).abort;
      case "readOnlyState":
        // The kernel refuses while a file is open for writing.
        await eventually(() => cluster.run("mount", "-o", "remount,ro", STATE));
        return () => cluster.run("mount", "-o", "remount,rw", STATE);
    }
  }

  /** Unplugs both sticks, and plugs them in so that they swap their nodes' names. */
  async replug(): Promise<void> {
    for (const stick of this.plugged) this.sysfs.remove(stick);
    await this.cluster.untilHeld(STICKS, []).finally(() => {
      this.order = this.order.toReversed();
      this.plug();
    });
  }

  /** The stick that a container was promised, and the one that it has. Undefined if it has ended. */
  stickOf(container: Container): { promised?: string; actual?: string } | undefined {
    const number = deviceNumberIn(this.cluster, container, "/dev/stick");
    const promised = container.variables.find((entry) => entry.startsWith("SERIAL="))?.slice("SERIAL=".length);
    return number ? { promised, actual: Object.keys(NUMBERS).find((serial) => NUMBERS[serial] === number) } : undefined;
  }

  private plug(): void {
    this.plugged = this.order.map((serial, index) =>
      this.sysfs.stick(serial === "A" ? "1-1" : "1-2", `ttyUSB${index}`, serial, NUMBERS[serial]),
    );
  }
}
