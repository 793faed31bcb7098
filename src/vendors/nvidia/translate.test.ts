import { describe, expect, test } from "bun:test";
import { parseConfig } from "../../config/config.ts";
import { InputError } from "../../runtime/errors.ts";
import { cli, configFile, plug, scratchDirectory } from "../../testing/fixtures.ts";
import { translate } from "./translate.ts";

const GPU = { name: "nvidia.com/gpu", socket: "nvidia-gpu.sock", registerEmpty: false };

/** Every translation must also be a valid native config. */
function run({ args = "", env = {}, file } = {}) {
  const words = args.split(" ").filter(Boolean);
  const { config, warnings } = translate(words, {
    ...env,
    ...(file !== undefined && { CONFIG_FILE: configFile(file) }),
  });
  parseConfig([{ file: "translated", text: JSON.stringify(config) }]);
  return { ...config, warnings, nvidia: config.resources[0].nvidia };
}

const sharing = (kind, text) => `sharing: {${kind}: {${text}}}`;
const TWO = "resources: [{name: gpu, replicas: 2}]";

test.each([undefined, "version: v1\nflags:\n"])("with a file of %j it serves whole GPUs", (file) => {
  expect(run({ file })).toEqual({ resources: [{ ...GPU, nvidia: {} }], nvidia: {}, warnings: [] });
});

test("an empty file, or a link to /dev/null, gives the defaults and says so", () => {
  for (const given of [{ file: "" }, { args: `--config-file ${plug(`${scratchDirectory()}/config`)}` }]) {
    expect(run(given)).toMatchObject({ resources: [GPU], warnings: [expect.stringContaining("has no settings")] });
  }
});

test("Bottlerocket's flags are taken, also with MPS and the single MIG strategy", () => {
  const args =
    "--container-path-root /x86_64-bottlerocket-linux-gnu/sys-root --mps-root /run/nvidia/mps --mig-strategy single";
  expect(run({ args, file: sharing("mps", TWO) }).nvidia).toMatchObject({
    mig: "single",
    mpsContainerRoot: "/run/nvidia/mps",
    cdi: { containerPathRoot: "/x86_64-bottlerocket-linux-gnu/sys-root" },
  });
});

test("a count with a leading zero is octal, with a warning", () => {
  expect(run({ file: sharing("timeSlicing", "resources: [{name: gpu, replicas: 010}]") })).toMatchObject({
    resources: [{ replicas: 8 }],
    warnings: [expect.stringContaining("010 is read as the octal for 8")],
  });
});

test.each([["2, 3"], ["3, 2"]])("of a resource that is shared with %s replicas, the larger count holds", (counts) => {
  const resources = counts.split(", ").map((replicas) => `{name: gpu, replicas: ${replicas}}`);
  expect(run({ file: sharing("timeSlicing", `resources: [${resources}]`) })).toMatchObject({
    resources: [{ replicas: 3 }],
    warnings: [expect.stringContaining("listed twice")],
  });
});

test("an empty list strategy gives a warning", () => {
  expect(run({ file: "flags: {plugin: {deviceListStrategy: []}}" }).warnings).toEqual([
    expect.stringContaining("envvar is used"),
  ]);
});

test.each(["kind: ConfigMap\ndata:\n  any: |\n    version: v1", "config:\n  map:\n    default: |\n      version: v1"])(
  "settings inside a ConfigMap or Helm values, as in %j, give a warning",
  (file) => {
    expect(run({ file }).warnings.join()).toContain("without the ConfigMap or Helm values around them");
  },
);

test("a flag overrides a variable, which overrides the file, key by key", () => {
  const file = "flags: {migStrategy: bogus, gdsEnabled: yes, mofedEnabled: true, plugin: {deviceIDStrategy: index}}";
  const env = { MIG_STRATEGY: "single", MOFED_ENABLED: "", PASS_DEVICE_SPECS: "t" };
  expect(run({ args: "-mig-strategy mixed", env, file }).nvidia).toEqual({
    mig: "mixed",
    idStrategy: "index",
    passDeviceSpecs: true,
    features: ["gds"],
  });
});

test.each([
  [{ args: "--device-list-strategy envvar -device-list-strategy=cdi-cri" }, { listStrategy: ["envvar", "cdi-cri"] }],
  [{ env: { DEVICE_LIST_STRATEGY: "envvar, cdi-cri" } }, { listStrategy: ["envvar", "cdi-cri"] }],
  [{ file: '{"Flags": {"plugin": {"deviceIdStrategy": "index"}}}' }, { idStrategy: "index" }],
  [
    { args: "--nvidia-driver-root=/a", env: { NVIDIA_DEV_ROOT: "/b" } },
    { driverRoot: "/a", devRoot: "/b" },
  ],
  [
    { env: { NVIDIA_CTK_PATH: "/bin/ctk", CDI_DISABLE_HOOKS: "all" } },
    { cdi: { hookPath: "/bin/ctk", disableHooks: ["all"] } },
  ],
  [{ env: { DP_DISABLE_HEALTHCHECKS: "all" } }, { health: { ignoreXids: ["all"] }, keepOpen: false }],
  [{ file: "imex: {channelIDs: [0], required: true}" }, { imex: { channels: [0], required: true } }],
  [
    { env: { DP_DISABLE_HEALTHCHECKS: "XIDS, 48", DP_ENABLE_HEALTHCHECKS: "79" } },
    { health: { ignoreXids: ["all", "48"], fatalXids: ["79"] } },
  ],
])("%j gives %j", (given, nvidia) => {
  expect(run(given)).toMatchObject({ warnings: [] });
  expect(run(given).nvidia).toEqual(nvidia);
});

test("the kubelet socket and the verbosity are passed on", () => {
  expect(run({ args: "--kubelet-socket /data/plugins/kubelet.sock -v=4" })).toMatchObject({
    kubelet: { devicePluginsDir: "/data/plugins" },
    log: { level: "debug" },
  });
});

test("Bottlerocket's later config and flag are understood", () => {
  const sysRoot = scratchDirectory();
  const file = `version: v1
flags:
  migStrategy: "none"
  failOnInitError: true
  nvidiaDriverRoot: "/"
  plugin:
    passDeviceSpecs: true
    deviceListStrategy: "cdi-cri"
    deviceIDStrategy: "index"
    containerDriverRoot: "${sysRoot}"
sharing:
  timeSlicing:
    renameByDefault: true
    failRequestsGreaterThanOne: true
    resources:
    - name: "nvidia.com/gpu"
      replicas: 2
`;
  const { resources, warnings } = run({ file, args: "--cdi-enabled-hooks create-lib-symlinks" });
  expect(warnings).toEqual([]);
  expect(resources).toEqual([
    {
      name: "nvidia.com/gpu.shared",
      socket: "nvidia-gpu.shared.sock",
      registerEmpty: false,
      replicas: 2,
      replicaIds: "numbered",
      nvidia: {
        mig: "none",
        onePerContainer: true,
        idStrategy: "index",
        listStrategy: ["cdi-cri"],
        passDeviceSpecs: true,
        cdi: {
          enableHooks: ["create-lib-symlinks"],
          disableHooks: ["enable-cuda-compat", "update-application-profile", "apply-cuda-memory-limits"],
        },
        driverRoot: "/",
        driverMount: sysRoot,
      },
    },
  ]);
});

describe("sharing", () => {
  test("MPS wins over time-slicing, and allows one replica to a container", () => {
    const file = `sharing: {timeSlicing: {${TWO}}, mps: {resources: [{name: gpu, replicas: 4}]}}`;
    expect(run({ file, args: "--mps-root /run/mps --shared-devices-allocation-policy packed" })).toMatchObject({
      resources: [{ replicas: 4, placement: "pack", nvidia: { mpsRoot: "/run/mps", onePerContainer: true } }],
      warnings: ["sharing.timeSlicing is ignored, since there is sharing.mps"],
    });
  });

  test("a shared MIG profile is a resource of its own", () => {
    const file = sharing("timeSlicing", "renameByDefault: true, resources: [{name: mig-1g.5gb.me, replicas: 3}]");
    expect(run({ file, args: "--mig-strategy=mixed" }).resources).toEqual([
      { ...GPU, nvidia: { mig: "mixed" } },
      {
        name: "nvidia.com/mig-1g.5gb.me.shared",
        socket: "nvidia-mig-1g.5gb.me.shared.sock",
        registerEmpty: false,
        replicas: 3,
        replicaIds: "numbered",
        nvidia: { migProfile: "1g.5gb.me" },
      },
    ]);
  });

  test("a rename is ignored, since it would change what pods request", () => {
    const file = sharing("timeSlicing", "resources: [{name: gpu, rename: other, devices: [0], replicas: 2}]");
    expect(run({ file })).toMatchObject({
      resources: [{ ...GPU, replicas: 2 }],
      warnings: [expect.stringContaining("[0].rename is ignored"), expect.stringContaining("[0].devices is ignored")],
    });
  });
});

test.each([
  [{ file: "flags: {renameByDefault: true}" }, "it belongs in sharing.timeSlicing or sharing.mps"],
  [{ file: "flags: {migStratgy: mixed}" }, 'did you mean "migStrategy"?'],
  [{ file: "flags: {gfd: {oneshot: false}}" }, "it is for GPU Feature Discovery"],
  [{ file: "resources: {gpus: [{pattern: '*', name: big}]}" }, "resources is ignored"],
  [{ file: sharing("timeSlicing", "resources: [{name: mig-1g.5gb, replicas: 2}]") }, "no resource has that name"],
  [{ env: { DP_DISABLE_HEALTHCHECKS: "junk" } }, '"junk" is no XID'],
  [{ args: "--fail-on-init-error false --mig-strategy mixed" }, "write a boolean as --flag=false"],
  [{ args: "--container-driver-root /no/driver-root" }, "there is no /no/driver-root"],
])("%j changes nothing, with a warning", (given, warning) => {
  expect(run(given)).toEqual({ ...run(), warnings: [expect.stringContaining(warning)] });
});

test.each([
  [{ args: "--mig-stratgy=none" }, "did you mean --mig-strategy?"],
  [{ env: { MIG_STRATEGY: "some" } }, 'MIG_STRATEGY: expected one of none, single, mixed; found "some"'],
  [{ env: { FAIL_ON_INIT_ERROR: "yes" } }, "FAIL_ON_INIT_ERROR: expected true or false"],
  [{ file: "flags: {plugin: {deviceListStrategy: [cdi]}}" }, /device-list-strategy in .*config.yaml: expected one of/],
  [{ args: "--device-discovery-strategy=tegra" }, "Tegra is not supported"],
  [{ args: "--kubelet-socket=" }, "serving without registering is not supported"],
  [{ args: "--kubelet-socket=/a/b.sock" }, "must end in /kubelet.sock"],
  [{ args: "--imex-channel-ids=1" }, "--imex-channel-ids: expected one of 0"],
  [{ args: "--driver-root=driver" }, "must be an absolute path"],
  [{ args: "--config-file=/no/such.yaml" }, "cannot read /no/such.yaml"],
  [{ file: "version: v2" }, "config.yaml:1:10: version: must be v1"],
  [{ file: "flags: [" }, "config.yaml:1:9: "],
  [{ file: "flags: 3" }, "flags: expected keys and values"],
  [
    { file: sharing("timeSlicing", "resources: [{name: gpu, replicas: 1}]") },
    "replicas: must be a whole number from 2",
  ],
  [{ file: sharing("timeSlicing", "renameByDefault: true") }, '"resources" is missing'],
  [{ file: sharing("mps", TWO) }, "--mps-root: sharing.mps needs it"],
  [{ file: sharing("mps", TWO), args: "--mps-root=/m --mig-strategy=mixed" }, "cannot be used with MIG"],
  [{ file: sharing("mps", "resources: [{name: gpu, replicas: 49}]"), args: "--mps-root=/m" }, "at most 48 replicas"],
])("%j is refused", (given, message) => {
  expect(() => run(given)).toThrow(message);
  expect(() => run(given)).toThrow(InputError);
});

test("help and version are printed", () => {
  expect(translate(["-h"], {}).print).toContain("--driver-root, --nvidia-driver-root VALUE");
  for (const flag of ["-v", "--version"]) expect(translate([flag], {}).print).toStartWith("devplugd ");
});

test("import prints a config that check accepts", async () => {
  const { stdout } = await cli("import", "nvidia-device-plugin", "--device-id-strategy", "index");
  expect(stdout).toContain("    nvidia:\n      idStrategy: index\n");
  expect((await cli("check", "-c", configFile(stdout))).status).toBe(0);
});
