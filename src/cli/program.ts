import { Argument, Command, CommanderError, InvalidArgumentError, Option } from "commander";
import { type ListenAddress, parseListenAddress } from "../model/listen-address.ts";
import { resourceNameError } from "../model/names.ts";
import { InputError, messageOf } from "../runtime/errors.ts";
import { LOG_FORMATS, LOG_LEVELS } from "../runtime/log.ts";
import { printable } from "../runtime/text.ts";
import { VENDOR_NAMES } from "../vendors/names.ts";
import { COMMIT, VERSION } from "../version.ts";
import type { ExitStatus } from "./output.ts";

/** Runs a command line and returns its exit status: 0 for success, 1 for a failure, 2 for bad usage or config. */
export async function main(args: readonly string[]): Promise<number> {
  let status: ExitStatus;
  try {
    await createProgram((result) => {
      status = result;
    }).parseAsync(args, { from: "user" });
    return status ?? 0;
  } catch (error) {
    if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
    const prefix = error instanceof InputError ? "" : "devplugd: ";
    process.stderr.write(`${prefix}${messageOf(error).split("\n").map(printable).join("\n")}\n`);
    return error instanceof InputError ? 2 : 1;
  }
}

export function createProgram(onStatus: (status: ExitStatus) => void): Command {
  const program = new Command("devplugd")
    .description("Offers this Kubernetes node's hardware to pods.")
    .version(`${VERSION}+${COMMIT}`, "-V, --version", "output VERSION+COMMIT")
    .exitOverride()
    .enablePositionalOptions()
    .addHelpText("after", examplesText(["demo", "install", "help run"]));

  /** Adds a command whose code is imported only when it runs. Commander passes it the arguments, then the options. */
  function command<Args extends unknown[]>(
    name: string,
    description: string,
    examples: readonly string[],
    load: () => Promise<(...args: Args) => Promise<ExitStatus>>,
  ): Command {
    return program
      .command(name)
      .description(description)
      .addHelpText("after", examplesText(examples))
      .action(async (...args) => onStatus(await (await load())(...(args as Args))));
  }

  command(
    "run",
    "Run the agent",
    ["run", "run --config ./config.yaml --log-format json"],
    async () => (await import("./run.ts")).run,
  )
    .addOption(configOption())
    .addOption(new Option("--log-level <level>", "override log.level").choices(LOG_LEVELS))
    .addOption(new Option("--log-format <format>", "override log.format").choices(LOG_FORMATS))
    .addOption(
      new Option("--wait-for-devices <seconds>", "report ready only once the devices that pods held are back")
        .env("DEVPLUGD_WAIT_FOR_DEVICES")
        .argParser(seconds),
    );

  /** Adds a command that passes the arguments after the vendor's name through unparsed. */
  function vendorCommand(verb: "as" | "import", description: string, examples: readonly string[]): void {
    command(verb, description, examples, async () => (await import("./vendor.ts")).vendorCommand.bind(null, verb))
      .addArgument(new Argument("<vendor>", "the plugin to replace").choices(VENDOR_NAMES))
      .argument("[flags...]", "that plugin's own flags; its variables and files are read too")
      .passThroughOptions();
  }

  vendorCommand("as", "Run the agent with another plugin's settings; a link with its name does the same", [
    "as isolcpu_plugin -v=4",
    "as nvidia-device-plugin --config-file /etc/nvidia/plugin.yaml",
    "as generic-device-plugin --device '{name: fuse, groups: [{count: 10, paths: [{path: /dev/fuse}]}]}'",
  ]);

  vendorCommand("import", "Print the native config that serves what another plugin's settings would", [
    "import nvidia-device-plugin --mig-strategy mixed",
    "import generic-device-plugin --config ./devices.yaml",
  ]);

  command(
    "check",
    "Validate a config",
    ["check", "check --config ./config.yaml"],
    async () => (await import("./check.ts")).check,
  )
    .addOption(configOption())
    .addOption(jsonOption());

  command(
    "discover",
    "Show what the config would offer or, with no config, what this machine has; registers nothing",
    ["discover", "discover --all", "discover --config ./config.yaml --json"],
    async () => (await import("./discover.ts")).discover,
  )
    .addOption(configOption())
    .option("--all", "list this machine's useful devices, whatever the config selects")
    .addOption(jsonOption());

  command(
    "status",
    "Show what the running agent offers, and which pods hold it",
    ["status", "status --watch", "status --json", "status --cluster"],
    async () => (await import("./status.ts")).status,
  )
    .addOption(configOption())
    .option("-w, --watch", "keep showing changes; with --json, a line for each")
    .addOption(
      new Option("--cluster", "show every node, from any machine with kubectl's kubeconfig").conflicts("watch"),
    )
    .addOption(jsonOption());

  command(
    "doctor",
    "Say why a device is missing or unusable, and what to do; exits 1 if anything is wrong",
    ["doctor", "doctor --json"],
    async () => (await import("./doctor.ts")).doctor,
  )
    .addOption(configOption())
    .addOption(jsonOption());

  command(
    "reload",
    "Have the running agent read its config now, and report the outcome",
    ["reload", "reload --pid 4321"],
    async () => (await import("./reload.ts")).reload,
  )
    .addOption(configOption())
    .addOption(new Option("--pid <pid>", "only the agent with this process ID").env("MAINPID"));

  command(
    "demo",
    "Run the agent on this machine's devices against a stand-in kubelet; needs no root and no cluster",
    ["demo"],
    async () => (await import("./demo.ts")).demo,
  );

  command(
    "install",
    "Install this executable and its systemd unit, and start it",
    ["install", "install --before-kubelet", "install --as isolcpu_plugin", "install --root /mnt/image --prefix /usr"],
    async () => (await import("./install.ts")).install,
  )
    .option("--before-kubelet", "at boot, also hold kubelet back until every resource has been scanned")
    .option("--no-before-kubelet", "undo --before-kubelet")
    .addOption(vendorOption("take over that plugin's unit, in place of installing our own").conflicts("beforeKubelet"))
    .option("--unit <name>", "with --as, the plugin's unit if it has an unusual name")
    .addOption(rootOption())
    .addOption(prefixOption());

  command(
    "uninstall",
    "Stop the agent and remove what install put in place, keeping the config",
    ["uninstall", "uninstall --as isolcpu_plugin", "uninstall --root /mnt/image --prefix /usr"],
    async () => (await import("./install.ts")).uninstall,
  )
    .addOption(vendorOption("only give that plugin its unit back"))
    .addOption(rootOption())
    .addOption(prefixOption());

  command(
    "wait-kubelet",
    "Wait until kubelet accepts connections; exits 0 either way",
    ["wait-kubelet", "wait-kubelet --timeout 30"],
    async () => (await import("./wait-kubelet.ts")).waitKubelet,
  )
    .addOption(configOption())
    .option("--timeout <seconds>", "how long to wait", seconds, 10)
    .option("--unless-held", "do not wait if pods hold devices, since a starting kubelet needs those at once");

  command(
    "wait-devices",
    "Wait until the agent has the devices that pods held, or kubelet runs; exits 0 either way",
    ["wait-devices", "wait-devices --timeout 10"],
    async () => (await import("./wait-devices.ts")).waitDevices,
  )
    .addOption(configOption())
    .addOption(
      new Option("--timeout <seconds>", "how long to wait")
        .env("DEVPLUGD_WAIT_FOR_DEVICES")
        .argParser(seconds)
        .default(30),
    )
    .option("--unless-stopped", "do not wait if devplugd.service is neither running nor about to");

  program
    .command("manifests")
    .description("Print the cluster objects that a feature needs: CRDs, DeviceClasses, accounts and roles")
    .addArgument(new Argument("<feature>", "what the objects are for").choices(["akri", "cluster", "dra"]))
    .addOption(configOption())
    .addOption(namespaceOption("where the accounts go"))
    .option(
      "--read-secrets <namespace>",
      "let Akri agents read the Secrets and ConfigMaps there; repeatable",
      (text, earlier: string[] = []) => [...earlier, namespaceName(text)],
    )
    .option(
      "--resource <name>",
      "for dra, a resource to make a DeviceClass for, in place of the config's; repeatable",
      (text, earlier: string[] = []) => [...earlier, resourceName(text)],
    )
    .addHelpText(
      "after",
      examplesText([
        "manifests cluster | kubectl apply -f -",
        "manifests akri",
        "manifests dra --config ./config.yaml",
      ]),
    )
    .action(async (feature, options) => onStatus(await (await import("./manifests.ts")).manifests(options, feature)));

  command(
    "akri-controller",
    "Run the brokers and Services of Akri Instances; of several copies, one leads",
    ["akri-controller --kubeconfig ./controller.kubeconfig", "akri-controller --listen :8080"],
    async () => (await import("./akri-controller.ts")).akriController,
  )
    .option("--kubeconfig <file>", "how to reach the API server (default: this pod's account)")
    .addOption(namespaceOption("where the leader's Lease is, as given to manifests"))
    .option(
      "--node-grace-period <seconds>",
      "how long a node may be unready before it is cleaned up after",
      seconds,
      300,
    )
    .option("--listen <host:port>", "serve /metrics and /healthz", listenAddress)
    .addOption(new Option("--log-level <level>", "the least that is logged").choices(LOG_LEVELS).default("info"))
    .addOption(new Option("--log-format <format>", "how it is logged").choices(LOG_FORMATS).default("text"));

  program
    .command("completions")
    .description("Print the script with which a shell completes these commands")
    .addArgument(new Argument("<shell>", "the shell that will read it").choices(["bash", "zsh", "fish"]))
    .addHelpText("after", examplesText(["completions bash >/etc/bash_completion.d/devplugd"]))
    .action(async (shell) => onStatus((await import("./completions.ts")).completions(program, shell)));

  program
    .command("version")
    .description("Print VERSION+COMMIT, as --version does")
    .addHelpText("after", examplesText(["version"]))
    .action(() => void process.stdout.write(`${program.version()}\n`));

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

  return program;
}

function examplesText(examples: readonly string[]): string {
  return `\nExamples:\n${examples.map((example) => `  devplugd ${example}`).join("\n")}`;
}

function configOption(): Option {
  const description = "the config; conf.d beside it is read too (default: /etc/devplugd/config.yaml)";
  return new Option("-c, --config <file>", description).env("DEVPLUGD_CONFIG");
}

function jsonOption(): Option {
  return new Option("--json", "print JSON");
}

function vendorOption(description: string): Option {
  return new Option("--as <vendor>", description).choices(VENDOR_NAMES);
}

function rootOption(): Option {
  return new Option("--root <directory>", "work on an OS image, and leave systemd alone");
}

function prefixOption(): Option {
  return new Option("--prefix <directory>", "the executable goes in its bin/ (default: /usr/local)");
}

function namespaceOption(description: string): Option {
  return new Option("-n, --namespace <name>", description).default("kube-system").argParser(namespaceName);
}

function namespaceName(text: string): string {
  if (/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(text)) return text;
  throw new InvalidArgumentError('Expected at most 63 lower-case letters, digits and "-".');
}

function resourceName(text: string): string {
  const error = resourceNameError(text);
  if (error) throw new InvalidArgumentError(`It ${error}.`);
  return text;
}

function listenAddress(text: string): ListenAddress {
  try {
    return parseListenAddress(text);
  } catch (error) {
    throw new InvalidArgumentError(`It ${messageOf(error)}.`);
  }
}

function seconds(text: string): number {
  if (!/^\d+(\.\d+)?$/.test(text) || Number(text) > 86_400) {
    throw new InvalidArgumentError("Expected a number of seconds, at most 86400.");
  }
  return Number(text);
}
