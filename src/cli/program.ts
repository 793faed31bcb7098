import { Argument, Command, CommanderError, Option } from "commander";
import { InputError, messageOf } from "../runtime/errors.ts";
import { LOG_FORMATS, LOG_LEVELS } from "../runtime/log.ts";
import { printable } from "../runtime/text.ts";
import { PROGRAM_NAMES, VENDOR_NAMES } from "../vendors/names.ts";
import { COMMIT, VERSION } from "../version.ts";
import { addInternalCommands } from "./internal-commands.ts";
import {
  configOption,
  examplesText,
  jsonOption,
  listenAddress,
  namespaceName,
  namespaceOption,
  prefixOption,
  resourceName,
  rootOption,
  seconds,
  vendorOption,
} from "./options.ts";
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
      new Option("--wait-for-devices <seconds>", "report ready only once the devices that pods were using are back")
        .env("DEVPLUGD_WAIT_FOR_DEVICES")
        .argParser(seconds),
    );

  const vendorFlags = ["[flags...]", "that program's own flags; its variables and files are read too"] as const;
  command(
    "as",
    "Run with another program's settings; a link with its name does the same",
    [
      "as isolcpu_plugin -v=4",
      "as nvidia-device-plugin --config-file /etc/nvidia/plugin.yaml",
      "as generic-device-plugin --device '{name: fuse, groups: [{count: 10, paths: [{path: /dev/fuse}]}]}'",
    ],
    async () => (await import("./as.ts")).runAs,
  )
    .addArgument(new Argument("<vendor>", "the program to replace").choices(PROGRAM_NAMES))
    .argument(...vendorFlags)
    .passThroughOptions();

  command(
    "import",
    "Print the native config that serves what another plugin's settings would",
    ["import nvidia-device-plugin --mig-strategy mixed", "import generic-device-plugin --config ./devices.yaml"],
    async () => (await import("./import.ts")).importSettings,
  )
    .addArgument(new Argument("<vendor>", "the plugin to replace").choices(VENDOR_NAMES))
    .argument(...vendorFlags)
    .passThroughOptions();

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
    "Show what the running agent offers, and which pods use it",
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
    "gpus",
    "Let go of the NVIDIA GPUs for a reset, a MIG change or a driver upgrade, or use them again",
    ["gpus release", "gpus resume"],
    async () => (await import("./gpus.ts")).gpus,
  )
    .addArgument(new Argument("<action>", "what to do with the GPUs").choices(["release", "resume"]))
    .addOption(configOption());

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
    .option("--unless-held", "do not wait if pods have devices, since a starting kubelet needs those at once");

  command(
    "wait-devices",
    "Wait until the agent has the devices that pods were using, or kubelet runs; exits 0 either way",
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

  addInternalCommands(program, onStatus);
  return program;
}
