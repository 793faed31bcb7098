import { expect, test } from "bun:test";
import { existsSync, mkdirSync, realpathSync, rmSync } from "node:fs";
import { join } from "node:path";
import { device, plug, scratchDirectory, write } from "../testing/fixtures.ts";
import { Links } from "./links.ts";

function setUp() {
  const root = scratchDirectory();
  const links = new Links(join(root, "state"), join(root, "run"));
  const update = (hostPath) => links.update([device("a", { nodes: [{ hostPath, link: "a" }] })])[0].unhealthyReason;
  return { root, links, update, link: join(root, "state/a") };
}

test("after a reboot a link leads nowhere until its device is found", () => {
  const { root, update, link } = setUp();
  update("/dev/null");
  rmSync(join(root, "run"), { recursive: true });
  expect(existsSync(link)).toBe(false);
  update("/dev/zero");
  expect(realpathSync(link)).toBe("/dev/zero");
});

test("a file in place of a link is replaced", () => {
  const { update, link } = setUp();
  write(link);
  expect([update("/dev/null"), realpathSync(link)]).toEqual([undefined, "/dev/null"]);
});

test("a direct link of 0.2.0 that cannot be replaced serves while it is right, and is then removed", () => {
  const { root, update, link } = setUp();
  plug(link, "/dev/null");
  // This takes the name of the temporary link.
  mkdirSync(join(root, "state/.a.new"));
  expect([update("/dev/null"), realpathSync(link)]).toEqual([undefined, "/dev/null"]);
  expect([update("/dev/zero"), existsSync(link)]).toEqual([expect.stringContaining("cannot keep its link"), false]);
});
