import { describe, expect, test } from "bun:test";
import { mkdirSync } from "node:fs";
import { dirname, join } from "node:path";
import * as fc from "fast-check";
import { InputError } from "../runtime/errors.ts";
import { configFile, write } from "../testing/fixtures.ts";
import { parseConfig } from "./config.ts";
import { lintConfig } from "./lint.ts";
import { loadConfig, loadSettings } from "./load.ts";

const CLEAN = `resources:
  - name: example.com/fuse
    paths: [/dev/fuse]
    replicas: 10
    checkBeforeStart: true
    env: { MODE: "0403", ANSWER: "no" }
`;

const parse = (text) => parseConfig([{ file: "c.yaml", text }]);
const resource = (lines) => `resources:\n  - name: a.com/b\n${lines.replace(/^/gm, "    ")}\n`;

test("defaults are filled in", () => {
  expect(parse(CLEAN)).toMatchObject({
    directories: { state: "/var/lib/devplugd", runtime: "/run/devplugd" },
    resources: [{ socket: "example.com-fuse.sock", registration: "direct", placement: "spread", registerEmpty: true }],
  });
});

describe("reads like the clean file", () => {
  const { name, paths, replicas, checkBeforeStart, env } = parse(CLEAN).resources[0];
  test.each([
    ["a BOM", `\ufeff${CLEAN}`],
    ["CRLF", CLEAN.replaceAll("\n", "\r\n")],
    ["CR", CLEAN.replaceAll("\n", "\r")],
    ["UTF-16", Buffer.from(`\ufeff${CLEAN}`, "utf16le")],
    ["big-endian UTF-16", Buffer.from(`\ufeff${CLEAN}`, "utf16le").swap16()],
    ["a Latin-1 comment", Buffer.from(`# caf\u00e9\n${CLEAN}`, "latin1")],
    ["indentation pasted from a web page", CLEAN.replace(/^ +/gm, (indent) => "\u00a0".repeat(indent.length))],
    ["a no-break space after each key", CLEAN.replace(/^(.*?): /gm, "$1:\u00a0")],
    ["a code fence", `\`\`\`yaml\n${CLEAN}\n\`\`\`\n`],
    ["JSON with tabs", JSON.stringify({ resources: [{ name, paths, replicas, checkBeforeStart, env }] }, null, "\t")],
    ["one value where a list goes", CLEAN.replace("[/dev/fuse]", "/dev/fuse").replace("- name", "  name")],
    ["a quoted number and Yes as a boolean", CLEAN.replace("10", '"10"').replace("true", "Yes")],
    ["text that YAML would take for a number or a boolean", CLEAN.replaceAll('"', "")],
    ["document markers", `---\n${CLEAN}---\n`],
    ["a merge key", CLEAN.replace("replicas: 10", "<<: { replicas: 10, paths: /dev/overridden }")],
  ])("%s", async (_, content) => {
    expect(await loadConfig(configFile(content))).toEqual(parse(CLEAN));
  });
});

test("a no-break space after = in a value is kept", () => {
  expect(parse(resource("paths: /a\nenv:\n  A: |-\n    B=\u00a0c")).resources[0].env).toEqual({ A: "B=\u00a0c" });
});

test.each(["", "# nothing yet\n", "resources:\n", "{}"])("%j offers nothing", (text) => {
  expect(parse(text).resources).toEqual([]);
});

test.each([
  [resource("path: /dev/a"), 'c.yaml:3:5: resources[0]: unknown key "path"; did you mean "paths"?'],
  [resource("paths: /a\ncontainer_path: /b"), 'did you mean "containerPath"?'],
  ["replicas: 2\n", 'c.yaml:1:1: unknown key "replicas"; it belongs in resources[]'],
  ["log: { zzzzzzzzz: 1 }\n", "the keys here are level, format"],
  ["__proto__: {}\n", 'unknown key "__proto__"'],
  [resource("paths: /a\nreplicas: ten"), 'c.yaml:4:15: resources[0].replicas: expected a number, found "ten"'],
  [resource("paths: /a\nreplicas: 0"), "c.yaml:4:15: resources[0].replicas: must be a whole number from 1"],
  [resource("paths: /a\nreplicas:"), "resources[0].replicas: has no value"],
  [resource("paths: [/a, b]"), "c.yaml:3:17: resources[0].paths[1]: must be an absolute path"],
  [resource("paths: /dev/a, /dev/b"), "write them as a list"],
  [resource("paths: /dev/**/a"), "** is not supported"],
  [resource("paths: /dev/tty[0-9"), "not closed"],
  [resource("paths: /a\npaths: /b"), 'c.yaml:4:5: resources[0]: "paths" is given twice'],
  [resource("paths: /a\nisolatedCpus: true"), "a resource takes one source"],
  [resource("replicas: 2"), "c.yaml:2:5: resources[0]: needs a source"],
  [resource("isolatedCpus: true\nreplicas: 2"), "isolatedCpus takes no replicas"],
  [resource("paths: /a\nsocket: kubelet.sock"), "kubelet's own socket"],
  [resource("paths: /a\nsocket: ../a.sock"), "plain file name"],
  [resource("paths: /a\nmounts: [{ hostPath: a }]"), "mounts[0].hostPath: must be an absolute path"],
  [resource("paths: /a\nenv: { A B: c }"), "not a valid name"],
  [resource("paths: *tty"), "put a value that starts with * in quotes"],
  ["resources: [{ paths: /a }]", 'c.yaml:1:13: resources[0]: "name" is missing'],
  ["resources: [{ name: fuse, paths: /a }]", "must be DOMAIN/NAME"],
  ["resources:\n\t- name: a", "c.yaml:2:1: Tabs are not allowed"],
  [`a: ${"[".repeat(101)}`, "nests more than 100 deep"],
  ["- ".repeat(101), "nests more than 100 deep"],
  ['// ours\n{\n"version": 1\n}', "a comment starts with #"],
  [resource("paths:/dev/a"), "put a space after the colon"],
  [resource("paths: [/dev/tty[0-9]]"), "put a value that has { or [ in single quotes"],
  [`${resource("paths: /a")}   replicas: 2`, "check the indentation"],
  [resource("paths: \u201c/dev/a\u201d"), "must be an absolute path; use straight quotes"],
  ["version: 2", "reads version 1 only"],
  ["- name: a.com/b", "expected keys and values, found a list"],
  ["resources: [{name: a.com/b-c, paths: /a}, {name: a.com-b/c, paths: /a}]", "the socket a.com-b-c.sock is already"],
])("%j is refused with its position and cause", (text, message) => {
  expect(() => parse(text)).toThrow(message);
});

test("conf.d adds resources and overrides settings, in name order", async () => {
  const path = configFile(`${CLEAN}log: { level: warn, format: json }`);
  write(join(dirname(path), "conf.d/20-b.yml"), "log: { level: debug }\nregistration: plugin-watcher");
  write(join(dirname(path), "conf.d/10-a.yaml"), `${resource("paths: /a")}log: { level: error }`);
  for (const name of [".10-a.yaml", "10-a.yaml~"]) write(join(dirname(path), "conf.d", name), "broken: [");
  const { resources, log } = await loadConfig(path);
  expect(resources.map(({ name, registration }) => [name, registration])).toEqual([
    ["example.com/fuse", "plugin-watcher"],
    ["a.com/b", "plugin-watcher"],
  ]);
  expect(log).toEqual({ level: "debug", format: "json" });
});

describe("loadSettings still finds the directories", () => {
  const WHERE = "directories:\n  runtime: /run/mine\n";
  test.each([
    ["in a code fence", `\`\`\`yaml\n${WHERE}\`\`\`\n`],
    ["behind no-break spaces", WHERE.replace("  ", "\u00a0\u00a0")],
    ["in a merge", "directories: { <<: { runtime: /run/mine } }"],
    ["before a syntax error", `${WHERE}resources: [{ name`],
    ["beside an unknown and a repeated key", `resourcs: 1\nlog: {}\nlog: {}\n${WHERE}`],
    ["beside an alias without an anchor", `${resource("paths: *tty")}${WHERE}`],
  ])("%s", async (_, text) => {
    expect((await loadSettings(configFile(text))).directories.runtime).toBe("/run/mine");
  });

  test("beside a drop-in that cannot be read", async () => {
    const path = configFile(WHERE);
    mkdirSync(join(dirname(path), "conf.d/a.yaml"), { recursive: true });
    expect((await loadSettings(path)).directories.runtime).toBe("/run/mine");
  });
});

test.each([
  ['[SUBSYSTEM=="tty", KERNEL=="ttyUSB*"]', ["c.yaml:3: these are 2 udev rules, and a device need match only one"]],
  ['[KERNEL=="ttyACM*", KERNEL=="ttyUSB*"]', []],
  [`['SUBSYSTEM=="tty"', 'KERNEL=="video*"']`, []],
  ['\n- SUBSYSTEM=="tty"\n- KERNEL=="video*"', []],
])("lint warns of a udev rule only where YAML seems to have split it: %j", (rules, causes) => {
  const warnings = lintConfig(configFile(""), [{ file: "c.yaml", text: resource(`udev: ${rules}`) }]);
  expect(warnings.map(({ cause }) => cause)).toEqual(causes);
});

test("a resource defined twice is reported with both positions", async () => {
  const path = configFile(CLEAN);
  const dropIn = write(join(dirname(path), "conf.d/a.yaml"), CLEAN);
  await expect(loadConfig(path)).rejects.toThrow(
    `${dropIn}:2:11: the resource example.com/fuse is already defined at ${path}:2:11`,
  );
});

test("a file that is missing, too large or no file at all is refused", async () => {
  const path = configFile("#".repeat(1024 * 1024 + 1));
  mkdirSync(`${path}.d`);
  await expect(loadConfig(path)).rejects.toThrow("larger than 1 MiB");
  await expect(loadConfig(`${path}.gone`)).rejects.toThrow("no such file or directory");
  await expect(loadConfig(`${path}.d`)).rejects.toThrow("not a regular file");
  await expect(loadConfig("/dev/zero")).rejects.toThrow("not a regular file");
});

test("aliases cannot expand without limit, or loop", () => {
  const paths = Array(600).fill("/a").join(",");
  expect(() => parse(`resources: [&r {name: a.com/b, paths: [${paths}]}${",*r".repeat(600)}]`)).toThrow(
    "more than 200000",
  );
  expect(() => parse("log: &a { <<: *a }")).toThrow("nest too deeply");
  expect(() => parse(`resources: ${"[".repeat(100_000)}`)).toThrow(InputError);
});

test("random edits give either a config or an error with a position", async () => {
  const edit = fc.tuple(
    fc.nat(CLEAN.length),
    fc.nat(5),
    fc.string({ unit: fc.constantFrom(..."\n\t :-[]{}&*!|>'\"#?,a1") }),
  );
  const property = fc.property(fc.array(edit, { maxLength: 3 }), (edits) => {
    const text = edits.reduce((text, [at, cut, put]) => text.slice(0, at) + put + text.slice(at + cut), CLEAN);
    try {
      expect(parse(text).resources).toBeArray();
    } catch (error) {
      expect(error).toBeInstanceOf(InputError);
      expect(error.message).toMatch(/^c\.yaml:\d+:\d+: /);
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 1000 });
});
