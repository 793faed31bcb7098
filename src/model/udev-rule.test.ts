import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { parseUdevRule } from "./udev-rule.ts";

const meaning = (rule) => parseUdevRule(rule).map(({ text, ...clause }) => clause);

test.each([
  ['SUBSYSTEM == "tty" ,ATTRS{manufacturer}\t!= "Acme, \\"Labs\\"",'],
  ['SUBSYSTEM=="tty"\\, ATTRS{manufacturer}!="Acme, \\"Labs\\""'],
  ['SUBSYSTEM=="tty", \\\n  ATTRS{manufacturer}!="Acme, \\"Labs\\""'],
  ['SUBSYSTEM=="tty" ATTRS{manufacturer}!="Acme, \\"Labs\\""'],
])("%j keeps both clauses", (rule) => {
  expect(meaning(rule)).toEqual([
    { key: "SUBSYSTEM", onParent: false, name: "", negated: false, pattern: "tty" },
    { key: "ATTR", onParent: true, name: "manufacturer", negated: true, pattern: 'Acme, "Labs"' },
  ]);
});

test.each([
  [
    'ACTION=="add", SUBSYSTEM=="tty", SYMLINK+="zigbee", MODE="0660"',
    'drop ACTION=="add" and SYMLINK+="zigbee" and MODE="0660", leaving: SUBSYSTEM=="tty"',
  ],
  ['SUBSYSTEM=="tty", ATRS{serial}=="A"', "the key ATRS is not supported"],
  ['PROGRAM=="/bin/true"', "the key PROGRAM is not supported"],
  ['SUBSYSTEM="tty"', "needs == in place of ="],
  ["SUBSYSTEM==tty", 'expected KEY=="value" at: SUBSYSTEM==tty'],
  ["SUBSYSTEM==“tty”", 'expected KEY=="value"'],
  ['ATTR=="1"', "needs a name"],
  ['KERNEL{a}=="1"', "takes no braces"],
  ['ATTR{../../../etc/shadow}=="*"', "plain path below the device"],
  ['KERNEL==e"\\x41"', "not supported"],
  ['KERNEL=="a"\nKERNEL=="b"', "make each rule an item of the list"],
  [" , ", "would match every device"],
  [`KERNEL=="${"a".repeat(3000)}"`, "limited to 2048"],
])("%j is refused", (rule, message) => {
  expect(() => parseUdevRule(rule)).toThrow(message);
});

test("no text in a rule that is accepted goes unread", async () => {
  const piece = fc.constantFrom('KERNEL=="a"', 'ATTRS{x}!="b|c"', ",", " ", '"', "=", "RUN", "{", "#", "\\");
  const property = fc.property(fc.array(piece, { maxLength: 6 }), (pieces) => {
    const rule = pieces.join("");
    let clauses = [];
    try {
      clauses = parseUdevRule(rule);
    } catch {
      return;
    }
    expect(clauses.reduce((rest, { text }) => rest.replace(text, ""), rule)).toMatch(/^[\s,\\]*$/);
  });
  await fc.assert(property, { seed: 1, numRuns: 3000 });
});
