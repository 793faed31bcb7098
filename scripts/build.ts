import { compile } from "./compile.ts";

await compile("src/main.ts", "dist/devplugd");
