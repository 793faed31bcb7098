import { Argument, type Command } from "commander";
import { configOption, examplesText } from "./options.ts";
import type { ExitStatus } from "./output.ts";

/** The commands that units, packages, the chart and the container runtime call. The help does not list them. */
export function addInternalCommands(program: Command, onStatus: (status: ExitStatus) => void): void {
  program
    .command("package-hook", { hidden: true })
    .description("Do what the .deb and the .rpm need done at this point; only their scripts call it")
    .addArgument(new Argument("<event>").choices(["installed", "upgraded", "removing"]))
    .option("--no-start", "start and restart nothing")
    .addHelpText("after", examplesText(["package-hook upgraded"]))
    .action(async (event, options) => onStatus(await (await import("./package-hook.ts")).packageHook(event, options)));

  program
    .command("host-service", { hidden: true })
    .description("Install the service on this pod's host, or remove it with the release; only the Helm chart calls it")
    .addArgument(new Argument("<step>").choices(["install", "attend"]))
    .addHelpText("after", examplesText(["host-service install"]))
    .action(async (step) => onStatus(await (await import("./host-service.ts")).hostService(step)));

  program
    .command("wait-ready", { hidden: true })
    .description("Wait until the unit's main process is ready; only the drop-in for an old systemd calls it")
    .addHelpText("after", examplesText(["wait-ready"]))
    .action(async () => onStatus(await (await import("./wait-ready.ts")).waitReady()));

  program
    .command("repair-helper", { hidden: true })
    .description("Change running containers' devices as an agent asks; only devplugd-repair@.service calls it")
    .addOption(configOption())
    .addHelpText("after", examplesText(["repair-helper"]))
    .action(async (options) => onStatus(await (await import("./repair-helper.ts")).repairHelper(options)));

  program
    .command("make-links", { hidden: true })
    .description("Make a resource's links in a new container; only the container runtime calls it")
    .argument("<links>")
    .addHelpText("after", examplesText(["make-links []"]))
    .action(async (links) => onStatus(await (await import("./make-links.ts")).makeLinks(links)));

  program
    .command("start-successor", { hidden: true })
    .description("Start the agent that replaces the unit's main process; only the drop-in for a handover calls it")
    .argument("<pid-file>")
    .argument("<command...>")
    .addHelpText("after", examplesText(["start-successor /run/devplugd.pid -- devplugd run"]))
    .action(async (pidFile, command) =>
      onStatus(await (await import("./handover-steps.ts")).startSuccessor(pidFile, command)),
    );

  program
    .command("stop-predecessor", { hidden: true })
    .description("End the unit's main process; only the drop-in for a handover calls it")
    .addHelpText("after", examplesText(["stop-predecessor"]))
    .action(async () => onStatus(await (await import("./handover-steps.ts")).stopPredecessor()));
}
