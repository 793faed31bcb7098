import { expect, test } from "bun:test";
import { join } from "node:path";
import { parse } from "yaml";
import { parseConfig } from "../../config/config.ts";
import { InputError } from "../../runtime/errors.ts";
import { scratchDirectory, spawnCli, write } from "../../testing/fixtures.ts";
import { translate } from "./translate.ts";

const FUSE = "{name: fuse, groups: [{count: 10, paths: [{path: /dev/fuse}]}]}";
const NATIVE_FUSE = {
  name: "devic.es/fuse",
  generic: [{ count: 10, paths: [{ path: "/dev/fuse" }] }],
  placement: "none",
};

/** Every translation must also be a valid native config. */
function run({ args = [], device, env = {}, file, name = "config.yaml" }) {
  const flags = [
    ...args,
    ...(device === undefined ? [] : ["--device", device]),
    ...(file === undefined ? [] : [`--config=${write(join(scratchDirectory(), name), file)}`]),
  ];
  const { config, warnings } = translate(flags, env);
  parseConfig([{ file: "translated", text: JSON.stringify(config) }]);
  return { ...config, warnings };
}

const withPath = (path) => `{name: aa, groups: [{paths: [${path}]}]}`;
const withUsb = (usb) => `{name: aa, groups: [{usb: [${usb}]}]}`;

test.each([
  { device: FUSE },
  { device: '{"name": "fuse", "groups": [{"count": 10, "paths": [{"path": "/dev/fuse"}]}]}' },
  { device: "name: fuse\ngroups:\n  - count: 10\n    paths:\n      - path: /dev/fuse\n" },
  { device: "{Name: ' fuse ', GROUPS: [{Count: 10, paths: [{PATH: ' /dev/fuse', limit: 0, type: null}]}]}" },
  { file: `devices: [${FUSE}]` },
  { file: `\ufeffdevice:\r\n  - ${FUSE}\r\n` },
  { file: '[[devices]]\nname = "fuse"\ngroups = [{count = 10, paths = [{path = "/dev/fuse"}]}]', name: "a.toml" },
  {
    file: '```toml\n[[devices]]\nname =\u00a0"fuse"\ngroups = [{count = 10, paths = [{path = "/dev/fuse"}]}]\n```',
    name: "A.TOML",
  },
  { device: `${FUSE}\r` },
])("%j is the same device", (given) => {
  const log = { level: "info", format: "json" };
  expect(run(given)).toEqual({ resources: [NATIVE_FUSE], listen: ":8080", log, warnings: [] });
});

test("a flag overrides a variable, which overrides the file", () => {
  const file = `devices: [${FUSE}]\ndomain: a.file\nlisten: ":1"\nlog-level: all\nplugin-directory: /file/`;
  const env = { DOMAIN: "an.env", LISTEN: ":2", PLUGIN_DIRECTORY: "", VERSION: "1.2.3" };
  expect(run({ args: ["-domain", "devices"], env, file })).toMatchObject({
    resources: [{ name: "devices/fuse" }],
    listen: ":2",
    log: { level: "debug" },
    kubelet: { devicePluginsDir: "/file" },
  });
});

test.each([
  [[], {}, {}],
  [["--listen=:8080"], {}, { listen: ":8080" }],
  [[], { LOG_LEVEL: "warn" }, { log: { level: "warn" } }],
])("an import with %j and %j sets only those keys of the whole agent", async (args, env, keys) => {
  const { stdout, stderr } = await spawnCli(["import", "generic-device-plugin", "--device", FUSE, ...args], { env })
    .finished;
  expect(parse(stdout)).toEqual({ version: 1, resources: [NATIVE_FUSE], ...keys });
  expect(stderr.includes("to keep it, give --listen :8080")).toBe(!keys.listen);
});

test("with no --config, a config in the working directory is found", async () => {
  const cwd = scratchDirectory();
  write(join(cwd, "config"), `devices: [${FUSE}]`);
  const { stdout } = await spawnCli(["import", "generic-device-plugin"], { cwd }).finished;
  expect(parse(stdout).resources).toEqual([NATIVE_FUSE]);
});

test.each([
  ["0bda", "0bda"],
  ["2838", "2838"],
  ["0403", "0403"],
  ["1e10", "1e10"],
  ["0x1A86", "1a86"],
  ["'1209'", "1209"],
])("the USB ID %s is hexadecimal, in a flag and in a file", (typed, vendor) => {
  const spec = withUsb(`{vendor: ${typed}, product: a}`);
  for (const given of [{ device: spec }, { file: `devices: [${spec}]` }]) {
    expect(run(given).resources[0].generic).toEqual([{ usb: [{ vendor, product: "000a" }] }]);
  }
});

test("a number in a file that is too long to be hexadecimal is decimal, as it is to the vendor", () => {
  const { resources } = run({ file: `devices: [${withUsb("{vendor: 1a86, product: 29987}")}]` });
  expect(resources[0].generic[0].usb[0].product).toBe("7523");
});

test.each([
  [{ device: withPath("{path: /dev/input/*, mountPath: /dev/input}") }, "lands on the one path /dev/input"],
  [{ device: withPath("{path: /a, mountpaht: /b}") }, ":1:41: groups[0].paths[0].mountpaht is ignored"],
  [{ device: withPath("{path: /a, count: 2}") }, "it belongs in groups[]"],
  [{ device: withPath("{path: /a, type: mount}") }, 'the type "mount" passes nothing'],
  [{ device: withPath("{path: /a, readOnly: true}") }, "readOnly is ignored for a Device"],
  [{ device: withPath("{path: /a, type: Mount, permissions: r}") }, "permissions is ignored for a Mount"],
  [{ device: withPath("{path: /a, permissions: '0666'}") }, "letters other than r, w and m"],
  [{ device: withPath("{path: dev/a}") }, "has a count of 0"],
  [{ device: withPath("{path: '/dev/a[0-'}") }, "has a count of 0"],
  [{ device: withUsb("{vendor: 1a86}") }, "with no product only the ID 0000 matches"],
  [{ device: "{name: aa, groups: [{}]}" }, "it offers nothing"],
  [{ file: `devices: [${withUsb("{vendor: 0bda, product: 2838}")}]` }, 'the vendor read it as "0b16"'],
  [{ device: FUSE, file: `devices: [${FUSE}]` }, "are ignored, since there is --device"],
  [{ device: FUSE, file: "version: 1" }, "version is ignored"],
  [{ device: FUSE, args: ["stray"] }, 'the argument "stray" is ignored'],
  [{ device: FUSE, args: ["--listen="] }, "/health and /metrics are off"],
])("%j is served with a warning", (given, warning) => {
  expect(run(given).warnings).toEqual([expect.stringContaining(warning)]);
});

test.each([
  [{}, "no device is configured"],
  [{ file: `devcies: [${FUSE}]` }, 'did you mean "devices"?'],
  [{ file: `domain: a.com\n---\ndevices: [${FUSE}]` }, "config.yaml:3:1: what follows --- is ignored"],
  [{ file: '[[devices]]\nname = "A"', name: "a.toml" }, "a.toml: devices[0].name: a name is"],
  [{ device: "" }, "--device 1 is empty"],
  [{ device: "{groups: []}" }, '"name" is missing'],
  [{ device: "{name: A}" }, "--device 1:1:8: a name is"],
  [{ device: "{name: aa, groups: [{count: many}]}" }, 'groups[0].count: expected a number, found "many"'],
  [{ device: "{name: aa, groups: [{paths: [{path: /a}], usb: [{}]}]}" }, "paths or usb, never both"],
  [{ device: withUsb("{vendor: '1a86:7523'}") }, "is not 4 hexadecimal digits"],
  [{ device: FUSE, args: ["--device", FUSE] }, "fuse is already defined at --device 1:1:8"],
  [{ device: FUSE, env: { DOMAIN: "My Domain" } }, 'domain "My Domain"'],
  [{ device: FUSE, env: { DEVICE: FUSE } }, "the variable DEVICE is not supported"],
  [{ device: FUSE, args: ["--log-level=loud"] }, "log-level: expected one of"],
  [{ device: FUSE, args: ["--listen=8080"] }, "must be HOST:PORT"],
  [{ args: ["--config", "/no/such.yaml"] }, "cannot read /no/such.yaml"],
  [{ file: "", name: "a.hcl" }, "hcl files are not supported"],
])("%j is refused", (given, message) => {
  expect(() => run(given)).toThrow(message);
  expect(() => run(given)).toThrow(InputError);
});

test.each([
  [["--version"], {}],
  [["-h"], {}],
  [[], { VERSION: "true" }],
])("%j %j only prints", (args, env) => {
  expect(translate(args, env).print).toStartWith("devplugd ");
});
