import { expect, test } from "bun:test";
import { parseConfig } from "../config/config.ts";
import { translate } from "./isolcpus.ts";

const run = (args) => translate(args.split(" ").filter(Boolean), {});

test.each(["", "-v=4", "--v 4", "-logtostderr", "-debug=false"])(
  "%j gives the vendor's resource and socket",
  (args) => {
    const { config, warnings } = run(args);
    const { resources, log } = parseConfig([{ file: "translated", text: JSON.stringify(config) }]);
    expect(resources).toMatchObject([
      {
        name: "windriver.com/isolcpus",
        socket: "windriver.com-isolcpus.sock",
        placement: "none",
        registerEmpty: false,
      },
    ]);
    expect([log.level, warnings]).toEqual(["info", []]);
  },
);

test.each(["-debug", "--debug=1", "-v=5"])("%s logs in detail", (args) => {
  expect(run(args).config.log).toEqual({ level: "debug" });
});

test.each([
  ["-log_dir /var/log", "-log_dir has no effect"],
  ["-v=4 start -debug", "ignored, as by the vendor: start -debug"],
])("%s changes nothing, with a warning", (args, warning) => {
  expect(run(args)).toEqual({ config: run("").config, warnings: [expect.stringContaining(warning)] });
});

test.each([
  ["-debgu", "did you mean --debug?"],
  ["-v=loud", '-v: expected a number, found "loud"'],
  ["-v", "needs a value"],
  ["-logtostderr=false", "is not supported"],
])("%s is refused", (args, message) => {
  expect(() => run(args)).toThrow(message);
});
