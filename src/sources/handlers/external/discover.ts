import type { DiscoveredDevice, DiscoveryRequest } from "../../../model/discovered.ts";
import { type Channel, openChannel } from "../../../rpc/client.ts";
import { DiscoveryHandler } from "../../../rpc/gen/discovery/v0_pb.ts";
import { RpcError } from "../../../rpc/status.ts";
import { MessageTooLarge } from "../../../rpc/wire.ts";
import { type Cancel, type Clock, sleep } from "../../../runtime/clock.ts";
import { parseDeviceList } from "./device-list.ts";
import { addressOf } from "./registration.ts";

const MAX_LIST_BYTES = 1024 * 1024;
const MAX_QUOTED_LENGTH = 300;
const ANSWER_LIMIT_MS = 10_000;
/** gRPC servers hang up on a client that pings more often than every five minutes. */
const PING_INTERVAL_MS = 310_000;
/** The pause after each list. Flow control then holds back a handler that floods. */
const PAUSE_MS = 20;
const PAUSE_BYTES_PER_MS = 512;

/** Another server has the address now. */
export class NotAHandler extends Error {}

export interface DiscoverCall {
  readonly endpoint: string;
  readonly request: DiscoveryRequest;
  readonly clock: Clock;
  readonly signal: AbortSignal;
  /** A gRPC server has answered there. */
  readonly onConnected: () => void;
  readonly onList: (devices: readonly DiscoveredDevice[]) => void;
}

/** One Discover call, for as long as it lasts. What it throws is safe to show. */
export async function discover(call: DiscoverCall): Promise<never> {
  const { endpoint, request, clock, signal } = call;
  const ending = new AbortController();
  const end = (): void => ending.abort();
  const giveUp = (): void => ending.abort(new Error(`it does not answer within ${ANSWER_LIMIT_MS / 1000} s`));
  signal.addEventListener("abort", end);
  let cancelTimer: Cancel = clock.after(ANSWER_LIMIT_MS, giveUp);

  // A handler may be silent for days, so only a ping tells one that has frozen or whose host has gone.
  function keepPinging(channel: Channel): void {
    cancelTimer();
    if (ending.signal.aborted) return;
    cancelTimer = clock.after(PING_INTERVAL_MS, () => {
      cancelTimer = clock.after(ANSWER_LIMIT_MS, giveUp);
      channel.ping().then(() => keepPinging(channel), end);
    });
  }

  try {
    const channel = await openChannel(addressOf(endpoint), ending.signal);
    await channel.ping();
    keepPinging(channel);
    call.onConnected();
    void channel.closed.then(() => ending.abort(new Error("the connection was lost")));
    await readLists(channel, { ...call, signal: ending.signal });
    throw new Error("it ended the stream");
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
  const options = { signal, maxReplyBytes: MAX_LIST_BYTES };
  for await (const list of channel.stream(DiscoveryHandler.method.discover, message, options)) {
    signal.throwIfAborted();
    const devices = parseDeviceList(list);
    onList(devices);
    await sleep(clock, PAUSE_MS + JSON.stringify(devices).length / PAUSE_BYTES_PER_MS, signal);
  }
}

/** A handler can echo a credential in any encoding, so the words of one that was given properties are never repeated. */
function safeToShow(error: unknown, { properties }: DiscoveryRequest): unknown {
  if (!(error instanceof RpcError)) return error;
  if (error instanceof MessageTooLarge) return new Error(`its list is larger than ${MAX_LIST_BYTES} bytes`);
  if (error.status === "Unimplemented") return new NotAHandler("what answers there is no discovery handler");
  const words =
    properties.size > 0
      ? "its message is left out, since it may quote a property"
      : JSON.stringify(error.message.slice(0, MAX_QUOTED_LENGTH));
  return new Error(`Discover failed with ${error.status}: ${words}`);
}
