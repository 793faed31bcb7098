import { readlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { lstat, readText } from "../runtime/files.ts";
import { link, remove } from "./changes.ts";
import { enable, isEnabled, ownUnits, removeUnits } from "./files.ts";
import { DEFAULT_PREFIX, executableIn, type Layout, pathsUnder, SHIPPED_EXECUTABLE, UNIT } from "./layout.ts";
import { takeoverDropIns } from "./takeover.ts";

/**
 * Hands an earlier `devplugd install` over to the package, whose files it would hide. What was enabled stays so.
 * Gives the changes, or undefined where there was no such install.
 */
export function adoptEarlierInstall(layout: Layout): string[] | undefined {
  const packaged = pathsUnder(layout.prefix).executable;
  const unitRuns = executableIn(readText(join(layout.root, pathsUnder(DEFAULT_PREFIX).units, UNIT)));
  const executables = [unitRuns, ...takeoverDropIns(layout).map(({ text }) => executableIn(text))].filter(
    (executable) => executable !== undefined,
  );
  if (executables.length === 0) return undefined;

  // A link in its place keeps drop-ins, links with a vendor's name and hand-written units working.
  const changes = [...new Set(executables)]
    .filter((executable) => executable !== packaged)
    .flatMap((executable) => link(join(layout.root, executable), packaged));
  if (unitRuns === undefined || unitRuns === packaged) return changes;

  const earlier = { root: layout.root, prefix: dirname(dirname(unitRuns)) };
  const enabled = ownUnits(earlier).filter((unit) => isEnabled(earlier, unit));
  return [...changes, ...removeUnits(earlier), ...enabled.flatMap((unit) => enable(layout, unit))];
}

/** The link that adoption left would otherwise dangle once the package is gone. */
export function removeAdoptionLink({ root, prefix }: Layout): string[] {
  const path = join(root, SHIPPED_EXECUTABLE);
  return lstat(path)?.isSymbolicLink() && readlinkSync(path) === pathsUnder(prefix).executable ? remove(path) : [];
}
