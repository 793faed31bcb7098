import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";

const sections = readFileSync(join(import.meta.dir, "../../docs/recipes.md"), "utf8")
  .split(/^## /m)
  .slice(1);

/** The YAML of each recipe in the manual, by its heading. Scalars stay text, as the config reader keeps them. */
export const RECIPES = new Map(
  sections.map((section) => [
    section.split("\n")[0],
    parse(/```yaml\n(.*?)```/s.exec(section)[1], { schema: "failsafe" }),
  ]),
);
