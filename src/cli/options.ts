// The options that several commands share, and the parsers of their values.

import { InvalidArgumentError, Option } from "commander";
import { type ListenAddress, parseListenAddress } from "../model/listen-address.ts";
import { resourceNameError } from "../model/names.ts";
import { messageOf } from "../runtime/errors.ts";
import { VENDOR_NAMES } from "../vendors/names.ts";

export function examplesText(examples: readonly string[]): string {
  return `\nExamples:\n${examples.map((example) => `  devplugd ${example}`).join("\n")}`;
}

export function configOption(): Option {
  const description = "the config; conf.d beside it is read too (default: /etc/devplugd/config.yaml)";
  return new Option("-c, --config <file>", description).env("DEVPLUGD_CONFIG");
}

export function jsonOption(): Option {
  return new Option("--json", "print JSON");
}

export function vendorOption(description: string): Option {
  return new Option("--as <vendor>", description).choices(VENDOR_NAMES);
}

export function rootOption(): Option {
  return new Option("--root <directory>", "work on an OS image, and leave systemd alone");
}

export function prefixOption(): Option {
  return new Option("--prefix <directory>", "the executable goes in its bin/ (default: /usr/local)");
}

export function namespaceOption(description: string): Option {
  return new Option("-n, --namespace <name>", description).default("kube-system").argParser(namespaceName);
}

export function namespaceName(text: string): string {
  if (/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(text)) return text;
  throw new InvalidArgumentError('Expected at most 63 lower-case letters, digits and "-".');
}

export function resourceName(text: string): string {
  const error = resourceNameError(text);
  if (error) throw new InvalidArgumentError(`It ${error}.`);
  return text;
}

export function listenAddress(text: string): ListenAddress {
  try {
    return parseListenAddress(text);
  } catch (error) {
    throw new InvalidArgumentError(`It ${messageOf(error)}.`);
  }
}

export function seconds(text: string): number {
  if (!/^\d+(\.\d+)?$/.test(text) || Number(text) > 86_400) {
    throw new InvalidArgumentError("Expected a number of seconds, at most 86400.");
  }
  return Number(text);
}
