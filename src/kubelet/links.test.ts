import { expect, test } from "bun:test";
import { existsSync, mkdirSync, realpathSync, rmSync } from "node:fs";
import { join } from "node:path";
import { device, plug, scratchDirectory, write } from "../testing/fixtures.ts";
import { Links } from "./links.ts";

function setUp() {
  const root = scratchDirectory();
  const links = new Links(join(root, "state"), join(root, "run"));
  /** Gives the device's error once the links in the state directory have been tried. */
  const update = async (hostPath) => {
    const devices = [device("a", { nodes: [{ hostPath, link: "a" }] })];
    links.update(devices);
    await links.lasting.converge();
    return links.update(devices)[0].unhealthyReason;
  };
  return { root, links, update, link: join(root, "state/a") };
}

test("after a reboot a link leads nowhere until its device is found", async () => {
  const { root, update, link } = setUp();
  await update("/dev/null");
  rmSync(join(root, "run"), { recursive: true });
  expect(existsSync(link)).toBe(false);
  await update("/dev/zero");
  expect(realpathSync(link)).toBe("/dev/zero");
});

test("a file in place of a link is replaced", async () => {
  const { update, link } = setUp();
  write(link);
  expect([await update("/dev/null"), realpathSync(link)]).toEqual([undefined, "/dev/null"]);
});

test("a direct link of 0.2.0 that cannot be replaced serves while it is right, and is then made anew", async () => {
  const { root, update, link } = setUp();
  plug(link, "/dev/null");
  // This takes the name of the temporary link.
  mkdirSync(join(root, "state/.a.new"));
  expect([await update("/dev/null"), realpathSync(link)]).toEqual([undefined, "/dev/null"]);
  await update("/dev/zero");
  expect([await update("/dev/zero"), realpathSync(link)]).toEqual([undefined, "/dev/zero"]);
});
