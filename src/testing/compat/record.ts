// Builds a commit, and records what its executable does as the golden files of that release.
import { cpSync, existsSync, mkdtempSync, rmSync } from "node:fs";
import { join, relative } from "node:path";
import { eventually } from "../eventually.ts";
import { write } from "../write.ts";
import { configKeysOf } from "./interfaces.ts";
import { machine } from "./machines.ts";
import { buildCommit, RELEASES_DIRECTORY } from "./releases.ts";
import { afterReboot, commandLine, firstStart, vendorModes } from "./runs.ts";

/** What has not changed for this long counts as settled. */
const QUIET_MS = 1500;

async function record(given: string, work: string): Promise<string> {
  const [source, release] = [join(work, "source"), join(work, "release")];
  const commit = await buildCommit(given, source);
  const { version } = await Bun.file(join(source, "package.json")).json();
  const folder = join(RELEASES_DIRECTORY, version);
  if (existsSync(folder)) throw new Error(`${version} is already recorded; to record it again, delete ${folder}`);

  const save = (name: string, value: unknown) => write(join(release, name), `${JSON.stringify(value, undefined, 2)}\n`);
  const observe = (name: string, look: () => Promise<object>) =>
    eventually(async () => {
      const seen = await look();
      await Bun.sleep(QUIET_MS);
      if (!Bun.deepEquals(seen, await look())) throw new Error(`${name} keeps changing`);
      save(`golden/${name}.json`, seen);
    });
  cpSync(join(import.meta.dir, "inputs"), join(release, "inputs"), { recursive: true });
  save("release.json", { version, commit });
  save("machine.json", machine(false));
  save("machine-rebooted.json", machine(true));
  save("golden/config-keys.json", configKeysOf(await Bun.file(join(source, "docs/config.schema.json")).json()));
  const run = { executable: join(source, "dist/devplugd"), release, observe };
  await commandLine(run);
  await vendorModes(run);
  save("stored.json", await firstStart(run));
  await afterReboot(run);
  cpSync(release, folder, { recursive: true });
  return folder;
}

const [commit, ...extra] = process.argv.slice(2);
if (!commit || extra.length > 0) {
  console.error("Usage: bun run compat:record COMMIT");
  process.exit(2);
}
const work = mkdtempSync("/tmp/devplugd-record-");
try {
  console.log(`Recorded ${relative(process.cwd(), await record(commit, work))}. Read it, and commit it.`);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  rmSync(work, { recursive: true, force: true });
}
process.exit();
