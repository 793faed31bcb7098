import { Code, ConnectError, createClient } from "@connectrpc/connect";
import type { DiscoveredDevice, DiscoveryRequest } from "../../../model/discovered.ts";
import { type Channel, CONNECTION_LOST, openChannel } from "../../../rpc/client.ts";
import { DiscoveryHandler } from "../../../rpc/gen/discovery/v0_pb.ts";
import { type Cancel, type Clock, sleep } from "../../../runtime/clock.ts";
import { checkEncodedList, InvalidList, parseDeviceList } from "./device-list.ts";
import { addressOf } from "./registration.ts";

const MAX_LIST_BYTES = 1024 * 1024;
const MAX_QUOTED_LENGTH = 300;
const ANSWER_LIMIT_MS = 10_000;
/** gRPC servers hang up on a client that pings more often than every five minutes. */
const PING_INTERVAL_MS = 310_000;
/** The pause after each list. Flow control then holds back a handler that floods. */
const PAUSE_MS = 20;
const PAUSE_BYTES_PER_MS = 512;

/** The endpoint is now served by something other than a discovery handler. */
export class NotAHandler extends Error {}

export interface DiscoverCall {
  readonly endpoint: string;
  readonly request: DiscoveryRequest;
  readonly clock: Clock;
  readonly signal: AbortSignal;
  /** Called once a gRPC server has answered at the endpoint. */
  readonly onConnected: () => void;
  readonly onList: (devices: readonly DiscoveredDevice[]) => void;
}

/**
 * Runs one Discover call until it ends. It resolves if the handler drained the connection with a graceful GOAWAY, which
 * asks for a new call. Any other end is an error, whose message is safe to show.
 */
export async function discover(call: DiscoverCall): Promise<void> {
  const { endpoint, request, clock, signal } = call;
  const ending = new AbortController();
  const end = (): void => ending.abort();
  const giveUp = (): void => ending.abort(new Error(`it does not answer within ${ANSWER_LIMIT_MS / 1000} s`));
  signal.addEventListener("abort", end);
  let cancelTimer: Cancel = clock.after(ANSWER_LIMIT_MS, giveUp);

  // A handler may send nothing for days, so only a ping detects that it has frozen or that its host is gone.
  function keepPinging(channel: Channel): void {
    cancelTimer();
    if (ending.signal.aborted) return;
    cancelTimer = clock.after(PING_INTERVAL_MS, () => {
      cancelTimer = clock.after(ANSWER_LIMIT_MS, giveUp);
      channel.ping().then(() => keepPinging(channel), channel.close);
    });
  }

  try {
    const options = { signal: ending.signal, readMaxBytes: MAX_LIST_BYTES, checkReply: checkEncodedList };
    const channel = await openChannel(addressOf(endpoint), options);
    await channel.ping();
    if (channel.gotGoaway()) throw new Error("it takes no new calls");
    keepPinging(channel);
    call.onConnected();
    await readLists(channel, { ...call, signal: ending.signal }).catch((error: unknown) => {
      // A draining server cuts off the calls that outlast its grace period.
      if (!channel.gotGoaway() || ConnectError.from(error).code !== Code.Unavailable) throw error;
    });
    if (!channel.gotGoaway()) throw new Error("it ended the stream");
  } catch (error) {
    throw ending.signal.aborted ? ending.signal.reason : safeToShow(error, request);
  } finally {
    cancelTimer();
    end();
    signal.removeEventListener("abort", end);
  }
}

async function readLists(channel: Channel, { request, clock, signal, onList }: DiscoverCall): Promise<void> {
  const discoveryProperties = Object.fromEntries(Array.from(request.properties, ([name, vec]) => [name, { vec }]));
  const message = { discoveryDetails: request.details, discoveryProperties };
  for await (const list of createClient(DiscoveryHandler, channel.transport).discover(message, { signal })) {
    signal.throwIfAborted();
    const devices = parseDeviceList(list);
    onList(devices);
    await sleep(clock, PAUSE_MS + JSON.stringify(devices).length / PAUSE_BYTES_PER_MS, signal);
  }
}

/** Hides the error text of a handler that was given properties: it can echo a credential in any encoding. */
function safeToShow(error: unknown, { properties }: DiscoveryRequest): unknown {
  if (!(error instanceof ConnectError)) return error;
  const { code, rawMessage, cause, isWireError } = error;
  if (cause instanceof InvalidList) return cause;
  if (code === Code.Unimplemented) return new NotAHandler("what answers there is no discovery handler");
  if (!isWireError && rawMessage === CONNECTION_LOST) return new Error(CONNECTION_LOST);
  if (!isWireError && rawMessage.includes("readMaxBytes")) {
    return new Error(`its list is larger than ${MAX_LIST_BYTES} bytes`);
  }
  const words =
    properties.size > 0
      ? "its message is left out, since it may quote a property"
      : JSON.stringify(rawMessage.slice(0, MAX_QUOTED_LENGTH));
  return new Error(`Discover failed with ${Code[code]}: ${words}`);
}
