import { parseConfig } from "../config/config.ts";
import { lintConfig } from "../config/lint.ts";
import { DEFAULT_CONFIG_PATH, readConfigTexts } from "../config/load.ts";
import { InputError } from "../runtime/errors.ts";
import { count } from "../runtime/text.ts";
import { type ExitStatus, print, printJson, printWarnings } from "./output.ts";

export async function check(options: { config?: string; json?: boolean }): Promise<ExitStatus> {
  try {
    const texts = await readConfigTexts(options.config);
    const config = parseConfig(texts);
    const files = texts.map(({ file }) => file);
    printWarnings(lintConfig(options.config, texts).map(({ cause, fix }) => `${cause}; ${fix}`));
    if (options.json) printJson({ valid: true, files, config });
    else if (files.length === 0) print(`There is no ${DEFAULT_CONFIG_PATH}, so nothing would be offered.`);
    else print(`${files.join(", ")}: valid, ${count(config.resources.length, "resource")}`);
    return 0;
  } catch (error) {
    if (!(options.json && error instanceof InputError)) throw error;
    printJson({ valid: false, errors: error.message.split("\n") });
    return 2;
  }
}
