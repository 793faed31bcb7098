import { parseAllDocuments } from "yaml";
import { setOf } from "./differences.ts";
import type { CompatNode } from "./node.ts";

/** The packages' scripts call it, and --help does not list it. */
const HIDDEN_COMMANDS = ["package-hook"];

/** Every command with its arguments and flags, and every vendor mode with its flags, as --help gives them. */
export async function valuesOf(node: CompatNode) {
  const help = async (words: string): Promise<string> => (await node.run(`${words} --help`.trim())).stdout;
  const top = await help("");
  const names = [...entriesOf(top, "Commands").map(([term]) => term.split(" ")[0]), ...HIDDEN_COMMANDS];
  const commands = { devplugd: grammarOf(top) };
  await Promise.all(
    names
      .filter((name) => name !== "help")
      .sort()
      .map(async (name) => {
        commands[name] = undefined;
        commands[name] = grammarOf(await help(name));
      }),
  );
  for (const vendor of Object.keys(commands.as.vendor.choices)) {
    const flags = (await help(`as ${vendor}`)).matchAll(/(?<=^ +|, )--?[a-z][\w-]*/gm);
    commands[`as ${vendor}`] = setOf(Array.from(flags, ([flag]) => flag));
  }
  return commands;
}

/** The `[term, description]` pairs of one section of a help text. */
function entriesOf(help: string, section: string): [string, string][] {
  const body = help.split(`\n${section}:\n`)[1]?.split("\n\n")[0];
  return (body?.split(/\n(?= {2}\S)/) ?? []).map((entry) => {
    const [term, ...description] = entry.trim().split(/\s{2,}/);
    return [term, description.join(" ")];
  });
}

function grammarOf(help: string) {
  const grammar = {};
  for (const [term, description] of [...entriesOf(help, "Arguments"), ...entriesOf(help, "Options")]) {
    const choices = /choices: ((?:"[^"]*",? ?)+)/.exec(description)?.[1].match(/[^", ]+/g);
    for (const name of term.replace(/ <.*/, "").split(", ")) {
      grammar[name] = {
        takesValue: term.includes("<") || !term.startsWith("-"),
        choices: choices && setOf(choices),
        default: /default: ("[^"]*"|\d+)\)/.exec(description)?.[1],
        variable: /env: (\w+)/.exec(description)?.[1],
      };
    }
  }
  return grammar;
}

/** Every key of a JSON Schema, with the types and the listed values that it takes. */
export function configKeysOf(schema, path = "", keys = {}) {
  const { type, enum: values = [], anyOf = [], properties = {}, items, additionalProperties } = schema;
  if (path) keys[path] = { ...keys[path], ...setOf([type ?? [], values.map((one) => `= ${one}`)].flat()) };
  for (const option of anyOf) configKeysOf(option, path, keys);
  for (const [key, part] of Object.entries(properties)) configKeysOf(part, path ? `${path}.${key}` : key, keys);
  if (items) configKeysOf(items, path, keys);
  if (typeof additionalProperties === "object") configKeysOf(additionalProperties, `${path}.*`, keys);
  return keys;
}

/** The exit status of each command line, and what it prints if that is meant for programs. */
export async function outputsOf(node: CompatNode, lines: readonly string[]) {
  const outputs = lines.map(async (line) => {
    const { status, stdout } = await node.run(line);
    const documents = /--json|import |manifests /.test(line) ? parseAllDocuments(stdout).map((one) => one.toJS()) : [];
    return [
      node.contract(line),
      { status, output: line.startsWith("manifests") ? objectsIn(documents) : documents[0] },
    ];
  });
  return Object.fromEntries(await Promise.all(outputs));
}

/** Kubeconfigs name the accounts, and claims name the DeviceClasses. A role's rules follow what the agent needs. */
function objectsIn(manifests) {
  return Object.fromEntries(
    manifests.map(({ kind, metadata: { namespace = "", name }, spec }) => [
      `${kind} ${namespace}/${name}`,
      kind === "DeviceClass" ? spec : {},
    ]),
  );
}

/** How each route answers, and each metric's type, labels and label values. */
export async function httpOf(port: string, paths: readonly string[]) {
  const [routes, metrics] = [{}, {}];
  for (const path of paths) {
    const response = await fetch(`http://127.0.0.1:${port}${path}`);
    const body = await response.text();
    routes[path] = { status: response.status, type: response.headers.get("content-type")?.split(";")[0] };
    if (path !== "/metrics") continue;
    for (const family of body.split("# TYPE ").slice(1)) {
      const [, name, type] = /^(\S+) (\S+)/.exec(family);
      const pairs = Map.groupBy(family.matchAll(/(\w+)="([^"]*)"/g), ([, label]) => label);
      const labels = Array.from(pairs, ([label, found]) => [
        label,
        setOf(label === "version" ? [] : found.map(([, , value]) => value)),
      ]);
      metrics[name] = { type, labels: Object.fromEntries(labels) };
    }
  }
  return { routes, metrics };
}
