import { appendFileSync, chmodSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { write } from "../write.ts";

export const GPU = "nvidia.com/gpu";

/** The same UUIDs as the mock library's. */
export const uuid = (gpu) => `GPU-0000000${gpu}-0000-4000-8000-000000000000`;
export const migUuid = (gpu, index) => `MIG-0000000${gpu}-0000-4000-8000-00000000000${index + 1}`;
export const uuids = (...gpus) => gpus.map(uuid);
export const replicasOf = (ids, amount) =>
  ids.flatMap((id) => Array.from({ length: amount }, (_, replica) => `${id}::${replica}`));

/** A fake NVIDIA driver: its /proc files, kernel log, nvidia-smi and nvidia-ctk, under one directory. */
export class GpuHost {
  private sequence = 0;

  /** `agentRoot` is the path of `root` as the agent sees it. */
  constructor(
    readonly root,
    readonly agentRoot = root,
  ) {
    write(this.path("kmsg"));
    this.boot("first");
  }

  path(...parts) {
    return join(this.root, ...parts);
  }

  /** The `nvidia:` keys that point an agent here. */
  get settings() {
    return {
      driverRoot: this.agentRoot,
      procDir: join(this.agentRoot, "proc"),
      kernelLog: join(this.agentRoot, "kmsg"),
    };
  }

  boot(id) {
    write(this.path("proc/sys/kernel/random/boot_id"), `${id}\n`);
  }

  log(message, priority = 4) {
    appendFileSync(this.path("kmsg"), `${priority},${++this.sequence},1000,-;${message}\n SUBSYSTEM=pci\n`);
  }

  logXid(gpu, xid, priority) {
    this.log(`NVRM: Xid (PCI:0000:a${gpu}:00): ${xid}, pid='<unknown>', name=<unknown>`, priority);
  }

  addToProc(gpu, fields = {}) {
    const all = { Model: "NVIDIA A100", "GPU UUID": uuid(gpu), "Device Minor": gpu, "GPU Excluded": "No", ...fields };
    const lines = Object.entries(all).map(([name, value]) => `${name}: \t ${value}\n`);
    write(this.path("proc/driver/nvidia/version"), "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86.15  Thu\n");
    write(this.path(`proc/driver/nvidia/gpus/0000:a${gpu}:00.0/information`), lines.join(""));
  }

  /** MIG device N of GPU G has the capability minors G0N and G1N. */
  listMigNodes(...gpus) {
    const lines = gpus.flatMap((gpu) =>
      [0, 1, 2].map(
        (index) =>
          `gpu${gpu}/gi${index + 1}/access ${gpu}0${index}\ngpu${gpu}/gi${index + 1}/ci0/access ${gpu}1${index}\n`,
      ),
    );
    write(this.path("proc/driver/nvidia-caps/mig-minors"), `config 1\nmonitor 2\n${lines.join("")}`);
  }

  /** An nvidia-smi that shows these GPUs, each `{ model, migs, memoryMiB, moreXml }`, with NVLink between GPU N and GPU N^2. */
  installSmi(gpus) {
    const answer = (args, text) => renameSync(write(this.path("smi/new"), text), this.path(`smi/${args}`));
    const listing = gpus.map(({ model = "NVIDIA A100", migs, memoryMiB = 40960, moreXml = "" }, gpu) => {
      answer(`-q -x --id=${uuid(gpu)}`, smiXml(gpu, migs, memoryMiB, moreXml));
      const lines = (migs ?? []).map(
        (profile, index) => `  MIG ${profile}     Device  ${index}: (UUID: ${migUuid(gpu, index)})\n`,
      );
      return `GPU ${gpu}: ${model} (UUID: ${uuid(gpu)})\n${lines.join("")}`;
    });
    const pcie = (one, other) => (one === other ? " X " : one >> 1 === other >> 1 ? "PIX" : "SYS");
    const matrix = (cell) =>
      `\t\x1b[4m${gpus.map((_, gpu) => `GPU${gpu}\t`).join("")}CPU Affinity\x1b[0m\n` +
      gpus.map((_, one) => `GPU${one}\t${gpus.map((_, other) => cell(one, other)).join("\t")}\t0-23\n`).join("");
    answer("topo -mp", matrix(pcie));
    answer(
      "topo -m",
      matrix((one, other) => ((one ^ other) === 2 ? "NV12" : pcie(one, other))),
    );
    answer("--query-gpu=uuid,compute_cap --format=csv,noheader", gpus.map((_, gpu) => `${uuid(gpu)}, 8.0\n`).join(""));
    answer("-L", listing.join(""));
    this.installTool("nvidia-smi", `exec /bin/cat "${this.agentRoot}/smi/$*"`);
  }

  /** An nvidia-ctk that knows these devices: `{ CLASS: { NAME: containerEdits } }`. The edits of `common` are for all. */
  installCtk(classes, version = "1.20.0") {
    for (const [name, { common, ...devices }] of Object.entries(classes)) {
      const spec = {
        cdiVersion: "0.5.0",
        kind: `k8s.device-plugin.nvidia.com/${name}`,
        containerEdits: common,
        devices: Object.entries(devices).map(([name, containerEdits]) => ({ name, containerEdits })),
      };
      write(this.path(`ctk/--class=${name}`), JSON.stringify(spec));
    }
    const script = [
      `[ "$1" = --version ] && echo "NVIDIA Container Toolkit CLI version ${version}" && exit`,
      `[ "$1" = hook ] && echo "$*" >>${this.agentRoot}/ctk/hooks && exit`,
      `cd ${this.agentRoot}/ctk && echo "$*" >>calls`,
      'for arg; do [ -f "./$arg" ] && exec /bin/cat "./$arg"; done',
      "echo 'level=error msg=\"empty device edits\"' >&2; exit 1",
    ];
    this.installTool("nvidia-ctk", script.join("\n"));
    return join(this.agentRoot, "usr/bin/nvidia-ctk");
  }

  /** An imitation of the MPS control daemon and its tool. The daemon lives while this returned file exists. */
  installMps(mpsRoot, resource = GPU) {
    write(join(mpsRoot, "shm/file"));
    write(join(mpsRoot, resource, "pipe/control"));
    const script = [
      'read -r query; [ "$query" = get_default_active_thread_percentage ] || exit 2',
      '[ -e "$CUDA_MPS_PIPE_DIRECTORY/alive" ] && echo 50.0 && exit',
      "echo Cannot find MPS control daemon process >&2; exit 1",
    ];
    this.installTool("nvidia-cuda-mps-control", script.join("\n"));
    return join(mpsRoot, resource, "pipe/alive");
  }

  ctkCalls() {
    return readFileSync(this.path("ctk/calls"), "utf8").trim().split("\n");
  }

  installTool(name, script) {
    const path = this.path("usr/bin", name);
    chmodSync(write(`${path}.new`, `#!/bin/sh\n${script}\n`), 0o755);
    renameSync(`${path}.new`, path);
  }
}

function smiXml(gpu, migs, memoryMiB, moreXml) {
  const memory = (mib) =>
    `<fb_memory_usage>\n<total>${typeof mib === "number" ? `${mib} MiB` : mib}</total>\n</fb_memory_usage>`;
  const devices = (migs ?? []).map(
    (_, index) => `<mig_device><index>${index}</index><gpu_instance_id>${index + 1}</gpu_instance_id>
      <compute_instance_id>0</compute_instance_id><device_attributes><shared>
      <multiprocessor_count>14</multiprocessor_count><copy_engine_count>1</copy_engine_count>
      <encoder_count>3</encoder_count><decoder_count>2</decoder_count><ofa_count>5</ofa_count><jpg_count>4</jpg_count>
      </shared></device_attributes>${memory(4864)}</mig_device>`,
  );
  return `<?xml version="1.0" ?><nvidia_smi_log><driver_version>570.86.15</driver_version>
    <cuda_version>12.8</cuda_version>    <gpu id="00000000:A${gpu}:00.0"><mig_mode><current_mig>${migs ? "Enabled" : "Disabled"}</current_mig></mig_mode>
    <mig_devices>${devices.join("") || "None"}</mig_devices><minor_number>${gpu}</minor_number>
    <pci><pci_bus_id>00000000:A${gpu}:00.0</pci_bus_id></pci>${memory(memoryMiB)}${moreXml}</gpu></nvidia_smi_log>`;
}
