import { readlinkSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import { lstat, readText, unlessMissing } from "../runtime/files.ts";
import { link, put, remove } from "./changes.ts";
import { enable, isEnabled, ownUnits, removeUnits } from "./files.ts";
import { CONTROLLER_UNIT, DEFAULT_PREFIX, executableIn, type Layout, pathsUnder, UNIT } from "./layout.ts";
import { takeoverDropIns } from "./takeover.ts";

/** The pre-install script creates this if /usr/bin/devplugd exists, which cannot be detected after unpacking. */
export const OVERWRITTEN_MARK = "/run/devplugd.overwritten";
/** Lists the symlinks that `adoptEarlierInstall` made, one per line. */
const LINK_LIST = "/usr/share/devplugd/links";

/**
 * Replaces an earlier `devplugd install`, whose files would override the package's. Enabled units stay enabled. Returns
 * what changed, and whether there was such an install.
 */
export function adoptEarlierInstall(layout: Layout): { changes: string[]; found: boolean } {
  const { root } = layout;
  const packaged = pathsUnder(layout.prefix).executable;
  const unitText = (unit: string): string | undefined => readText(join(root, pathsUnder(DEFAULT_PREFIX).units, unit));
  const texts = [unitText(UNIT), unitText(CONTROLLER_UNIT), ...takeoverDropIns(layout).map(({ text }) => text)];
  // /bin is often a link to /usr/bin, and a link made there would replace the package's executable.
  const directoryOf = (path: string): string | undefined =>
    unlessMissing(() => realpathSync(join(root, dirname(path))));
  const others = [...new Set(texts.flatMap((text) => executableIn(text, "") ?? []))].filter(
    (executable) => directoryOf(executable) !== directoryOf(packaged),
  );
  const found = remove(join(root, OVERWRITTEN_MARK)).length > 0 || others.some((path) => lstat(join(root, path)));

  // Each old executable becomes a symlink, so that drop-ins, vendor-named links and hand-written units keep working.
  if (others.length > 0) put(join(root, LINK_LIST), `${others.join("\n")}\n`);
  const changes = others.flatMap((executable) => link(join(root, executable), packaged));
  const unitExecutable = executableIn(unitText(UNIT));
  if (unitExecutable === undefined || unitExecutable === packaged) return { changes, found };

  const earlier = { root, prefix: dirname(dirname(unitExecutable)) };
  const enabled = ownUnits(earlier).filter((unit) => isEnabled(earlier, unit));
  return { changes: [...changes, ...removeUnits(earlier), ...enabled.flatMap((unit) => enable(layout, unit))], found };
}

/** Removes the symlinks that `adoptEarlierInstall` made, which would dangle once the package is gone. */
export function removeAdoptionLinks({ root, prefix }: Layout): string[] {
  const list = join(root, LINK_LIST);
  const changes = (readText(list)?.match(/.+/g) ?? [])
    .map((path) => join(root, path))
    .filter((path) => lstat(path)?.isSymbolicLink() && readlinkSync(path) === pathsUnder(prefix).executable)
    .flatMap(remove);
  remove(list);
  return changes;
}
