import { expect, test } from "bun:test";
import { scratchDirectory, write } from "../../testing/fixtures.ts";
import { DeviceCgroup } from "./device-cgroup.ts";
import { Directory } from "./directory.ts";

const ID = "ab".repeat(32);

test.each([
  ["has been reused by a host process", "0::/system.slice/cron.service"],
  ["has been reused in another container", `0::/kubepods.slice/cri-containerd-${"cd".repeat(32)}.scope`],
  ["is a sandbox's", `5:devices:/kubepods/kata_overhead\n0::/${ID}`],
])("a process ID that %s is refused", (_, cgroups) => {
  const path = scratchDirectory();
  write(`${path}/cgroup`, `${cgroups}\n`);
  using process = Directory.open(path);
  expect(() => new DeviceCgroup(process, ID)).toThrow("not in a cgroup of its own");
});
