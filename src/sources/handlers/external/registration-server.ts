import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { Code, ConnectError } from "@connectrpc/connect";
import * as v from "valibot";
import { type Config, type Directories, usesHandlers } from "../../../config/config.ts";
import {
  RegisterDiscoveryHandlerRequest_EndpointType as EndpointType,
  type RegisterDiscoveryHandlerRequest,
  Registration as RegistrationService,
} from "../../../rpc/gen/discovery/v0_pb.ts";
import { GrpcServer } from "../../../rpc/server.ts";
import { guarded } from "../../../runtime/async-files.ts";
import type { Clock } from "../../../runtime/clock.ts";
import { cannot, messageOf } from "../../../runtime/errors.ts";
import type { FileWatcher, Watch } from "../../../runtime/file-watcher.ts";
import type { Log } from "../../../runtime/log.ts";
import type { Problems } from "../../../runtime/problems.ts";
import { isUnread } from "../../../runtime/stored-file.ts";
import { type Listener, listen } from "../../../runtime/unix-socket.ts";
import { type Outcome, WorkQueue } from "../../../runtime/work-queue.ts";
import { parseEndpoint, Registration } from "./registration.ts";
import { Registry, registrationsFile } from "./registry.ts";
import type { ExternalHandlers } from "./subscription.ts";

const REGISTRATION_SOCKET = "agent-registration.sock";

export interface HandlerRegistrationOptions {
  readonly directories: Pick<Directories, "handlers" | "state">;
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly files: FileWatcher;
}

/** Serves handlers' Registration API and stores the results, since Akri's handlers do not register again while idle. */
export class HandlerRegistrationServer {
  readonly handlers: ExternalHandlers;
  private readonly registry: Registry;
  private readonly file: ReturnType<typeof registrationsFile>;
  private readonly queue: WorkQueue<void>;
  private readonly watch: Watch;
  private readonly server = new GrpcServer((router) =>
    router.service(RegistrationService, { registerDiscoveryHandler: (request) => this.register(request) }),
  );
  private listener?: Listener;
  private wanted = false;
  private graceSeconds = 0;
  private unsaved = false;
  private isLoaded = false;

  constructor(private readonly options: HandlerRegistrationOptions) {
    const { directories, clock, files, problems } = options;
    this.file = registrationsFile(directories.state);
    this.registry = new Registry([], () => {
      this.unsaved = true;
      this.queue.add();
    });
    this.handlers = { registry: this.registry, clock, graceMs: () => this.graceSeconds * 1000 };
    this.queue = new WorkQueue({
      clock,
      handle: () => this.converge(),
      onError: (_, error) => problems.set("handlers", undefined, [`no handler can register: ${messageOf(error)}`]),
    });
    this.watch = files.watch(() => this.queue.add());
  }

  /** Opens the socket if the config can use a handler, and closes it otherwise. */
  configure(config: Config): void {
    [this.wanted, this.graceSeconds] = [usesHandlers(config), config.handlers.graceSeconds];
    this.queue.retryNow();
  }

  async stop(): Promise<void> {
    this.watch.close();
    await this.queue.stop();
    if (this.isLoaded) await this.save();
    this.closeSocket();
    await this.server.hangUp();
  }

  private async converge(): Promise<Outcome> {
    const { directories, problems } = this.options;
    const path = join(directories.handlers, REGISTRATION_SOCKET);
    await this.watch.track((notice) => this.wanted && notice.path(path));
    const readError = await this.load();
    if (!this.wanted || !this.listener?.isReachable()) this.closeSocket();
    if (this.wanted && !this.listener) {
      try {
        await guarded(directories.handlers, () => mkdir(directories.handlers, { recursive: true, mode: 0o700 }));
      } catch (error) {
        throw cannot(`create ${directories.handlers}`, error);
      }
      this.listener = await listen(path, (socket) => this.server.accept(socket));
    }
    problems.set("handlers", undefined, []);
    const fileError = readError ?? (await this.save());
    problems.set("handlers-file", undefined, fileError && this.wanted ? [fileError] : []);
    return undefined;
  }

  private closeSocket(): void {
    this.listener?.close();
    this.listener = undefined;
  }

  private register(request: RegisterDiscoveryHandlerRequest): Record<string, never> {
    const registration = refusingWith(Code.InvalidArgument, () => registrationOf(request));
    if (refusingWith(Code.ResourceExhausted, () => this.registry.add(registration))) {
      const { name, endpoint } = registration;
      this.options.log("info", "a handler has registered", { handler: name, endpoint });
    }
    return {};
  }

  /** Takes in the stored registrations once, and until that succeeds returns the error. */
  private async load(): Promise<string | undefined> {
    if (this.isLoaded) return undefined;
    const { content, readError } = await this.file.read();
    if (isUnread(readError)) return readError.message;
    this.isLoaded = true;
    this.registry.restore(content?.registrations ?? []);
    return undefined;
  }

  /** Only the agent that has the socket writes the file. A failed write is retried, and refuses no handler. */
  private async save(): Promise<string | undefined> {
    try {
      if (this.unsaved && this.listener) {
        this.unsaved = false;
        await this.file.save({ registrations: this.registry.all() });
      }
      return this.file.formatError;
    } catch (error) {
      this.unsaved = true;
      return messageOf(error);
    }
  }
}

function registrationOf({ name, endpoint, endpointType, shared }: RegisterDiscoveryHandlerRequest): Registration {
  if (!(endpointType in EndpointType)) throw new Error("endpoint_type must be UDS or NETWORK");
  const type = endpointType === EndpointType.UDS ? "unix" : "network";
  return v.parse(Registration, { name, endpoint: parseEndpoint(endpoint, type), shared });
}

function refusingWith<T>(code: Code, step: () => T): T {
  try {
    return step();
  } catch (error) {
    throw new ConnectError(messageOf(error), code);
  }
}
