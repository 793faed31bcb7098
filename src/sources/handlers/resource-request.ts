import * as fs from "node:fs/promises";
import type { ResourceSpec } from "../../config/config.ts";
import type { HandlerSource } from "../../config/handler-schema.ts";
import type { Filter, OnvifSource, OpcuaSource } from "../../config/network-schema.ts";
import type { DiscoveryRequest } from "../../model/discovered.ts";
import { guarded, stat } from "../../runtime/async-files.ts";
import { cannot } from "../../runtime/errors.ts";
import type { Notice } from "../../runtime/file-watcher.ts";

const MAX_SECRET_BYTES = 1024 * 1024;

/**
 * Translates a resource's `handler`, `onvif` or `opcua` key into the request that an Akri Configuration would make. It
 * reads the secret files, and gives them to `notice` so that a rotation causes a new scan.
 */
export async function requestOf(
  { name, handler, onvif, opcua }: ResourceSpec,
  notice: Notice,
): Promise<DiscoveryRequest> {
  if (handler) return externalRequest(handler, notice);
  if (onvif) return onvifRequest(onvif, notice);
  if (opcua) return opcuaRequest(opcua);
  throw new Error(`${name} uses no discovery handler`);
}

async function externalRequest(
  { name, details, properties, secretFiles }: HandlerSource,
  notice: Notice,
): Promise<DiscoveryRequest> {
  const plain = Object.entries(properties).map(([key, text]) => [key, Buffer.from(text)] as const);
  const secret = await Promise.all(
    Object.entries(secretFiles).map(async ([key, path]) => [key, await readSecret(path, notice)] as const),
  );
  const secrets = secret.map(([, value]) => value);
  return { name, external: true, details, properties: new Map([...plain, ...secret]), secrets };
}

async function onvifRequest(source: OnvifSource, notice: Notice): Promise<DiscoveryRequest> {
  const details = {
    discoveryTimeoutSeconds: source.timeoutSeconds,
    uuids: akriFilter(source.uuids),
    ipAddresses: akriFilter(source.ipAddresses),
    macAddresses: akriFilter(source.macAddresses),
    scopes: akriFilter(source.scopes),
  };
  const logins = source.credentials.map(async ({ uuid = "default", username, passwordFile }) => {
    // Editors and `echo` end a file with a line break, which is no part of the password.
    const password = new TextDecoder().decode(await readSecret(passwordFile, notice)).replace(/\r?\n$/, "");
    return [uuid, { username, password }];
  });
  const properties = new Map([
    ["device_credential_list", Buffer.from(JSON.stringify(["credentials"]))],
    ["credentials", Buffer.from(JSON.stringify(Object.fromEntries(await Promise.all(logins))))],
  ]);
  return { name: "onvif", details: JSON.stringify(details), properties };
}

function opcuaRequest({ discoveryUrls, applicationNames }: OpcuaSource): DiscoveryRequest {
  const details = {
    opcuaDiscoveryMethod: { standard: { discoveryUrls } },
    applicationNames: akriFilter(applicationNames),
  };
  return { name: "opcua", details: JSON.stringify(details), properties: new Map() };
}

function akriFilter(filter: Filter | undefined): object | undefined {
  return filter && { action: filter.include ? "Include" : "Exclude", items: filter.include ?? filter.exclude };
}

async function readSecret(path: string, notice: Notice): Promise<Buffer> {
  await notice.content(path);
  try {
    const stats = await stat(path);
    if (stats && (!stats.isFile() || stats.size > MAX_SECRET_BYTES)) {
      throw new Error("it is not a regular file of at most 1 MiB");
    }
    return await guarded(path, () => fs.readFile(path));
  } catch (error) {
    throw cannot(`read ${path}`, error);
  }
}
