import { expect, test } from "bun:test";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import Ajv from "ajv";
import { parse } from "yaml";
import schema from "../../docs/config.schema.json";
import { InputError } from "../runtime/errors.ts";
import { parseConfig } from "./config.ts";

const root = join(import.meta.dir, "../..");
const editorAccepts = new Ajv({ strict: false }).compile(schema);

/** Every YAML block that is a config, and not a part of a pod. */
const examples = ["README.md", ...new Bun.Glob("docs/*.md").scanSync(root)]
  .flatMap((file) =>
    [...readFileSync(join(root, file), "utf8").matchAll(/```yaml\n(.*?)```/gs)].map(([, text]) => [file, text]),
  )
  .filter(([, text]) => /^resources:\n +- /m.test(text));

test.each(examples)("an example in %s is valid to the agent and to an editor", (file, text) => {
  expect(parseConfig([{ file, text }]).resources).not.toBeEmpty();
  expect(editorAccepts(parse(text)) || editorAccepts.errors).toBe(true);
});

const pages = ["README.md", "CONTRIBUTING.md", ...new Bun.Glob("docs/*.md").scanSync(root)];
const anchorsOf = (path) =>
  Array.from(readFileSync(path, "utf8").matchAll(/^#+ (.*)$/gm), ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

test.each(pages)("every link in %s leads to a file and a heading", (page) => {
  const links = readFileSync(join(root, page), "utf8").matchAll(/\]\((?!https:)([^)#]*)(?:#([^)]+))?\)/g);
  const broken = links.filter(([, file, anchor]) => {
    const path = file ? join(root, dirname(page), file) : join(root, page);
    return !existsSync(path) || (anchor && !anchorsOf(path).includes(anchor));
  });
  expect(Array.from(broken, ([link]) => link)).toEqual([]);
});

test("the README links to every page", () => {
  const readme = readFileSync(join(root, "README.md"), "utf8");
  expect(pages.slice(1).filter((page) => !readme.includes(`(${page})`))).toEqual([]);
});

test.each([
  ["resources: {name: a.com/b, paths: /a}", true],
  ["resources: [{name: a.com/b, usb: {vendor: 0403, product: 6001}}]", true],
  ["resources: [{name: a.com/b, path: /a}]", false],
  ["resources: [{name: a.com/b, paths: /a, replicas: 0}]", false],
  ["log: {level: loud}", false],
])("an editor judges %j as the agent does", (text, valid) => {
  const read = () => parseConfig([{ file: "config.yaml", text }]);
  if (valid) expect(read().resources).toHaveLength(1);
  else expect(read).toThrow(InputError);
  expect(editorAccepts(parse(text))).toBe(valid);
});
