import { join } from "node:path";
import * as v from "valibot";
import { StoredFile } from "../../../runtime/stored-file.ts";
import { Registration } from "./registration.ts";

const MAX_NAMES = 256;
/** A handler in a pod has a new address after each restart, so the oldest endpoint is evicted. */
const MAX_ENDPOINTS_PER_NAME = 16;

const Stored = v.object({ registrations: v.array(Registration) });

/** `renewed` is the endpoint that has just registered, perhaps not for the first time. */
export type OnRegistration = (renewed?: string) => void;

export function registrationsFile(stateDirectory: string): StoredFile<typeof Stored> {
  return new StoredFile(join(stateDirectory, "handlers.json"), Stored);
}

/** The registered external handlers and their endpoints. */
export class Registry {
  private readonly byName: Map<string, readonly Registration[]>;
  private readonly listeners = new Map<OnRegistration, string>();

  constructor(
    registrations: readonly Registration[],
    private readonly onChange: () => void = () => {},
  ) {
    this.byName = Map.groupBy(registrations, ({ name }) => name);
  }

  all(): Registration[] {
    return [...this.byName.values()].flat();
  }

  /** The registrations of one name, oldest first. */
  named(name: string): readonly Registration[] {
    return this.byName.get(name) ?? [];
  }

  /** Returns whether the registration is new or changed. Throws at the limit of names. */
  add(registration: Registration): boolean {
    const { name, endpoint } = registration;
    if (!this.byName.has(name) && this.byName.size >= MAX_NAMES) {
      throw new Error(`${MAX_NAMES} handlers have registered, which is the limit`);
    }
    const isNew = !this.named(name).some((known) => Bun.deepEquals(known, registration));
    if (isNew) this.set(name, [...this.without(name, endpoint), registration].slice(-MAX_ENDPOINTS_PER_NAME));
    this.notify(name, endpoint);
    return isNew;
  }

  /** Adds stored registrations, as older than those that have come in meanwhile. */
  restore(stored: readonly Registration[]): void {
    for (const [name, registrations] of Map.groupBy(stored, ({ name }) => name)) {
      const newer = this.named(name);
      const older = registrations.filter(({ endpoint }) => !newer.some((one) => one.endpoint === endpoint));
      this.byName.set(name, [...older, ...newer].slice(-MAX_ENDPOINTS_PER_NAME));
      this.notify(name);
    }
  }

  forget(name: string, endpoint: string): void {
    this.set(name, this.without(name, endpoint));
    this.notify(name);
  }

  /** Calls the listener when a name's registrations change or are renewed. Returns the function that unsubscribes. */
  subscribe(name: string, listener: OnRegistration): () => void {
    this.listeners.set(listener, name);
    return () => this.listeners.delete(listener);
  }

  private without(name: string, endpoint: string): Registration[] {
    return this.named(name).filter((known) => known.endpoint !== endpoint);
  }

  private set(name: string, registrations: readonly Registration[]): void {
    if (registrations.length > 0) this.byName.set(name, registrations);
    else this.byName.delete(name);
    this.onChange();
  }

  private notify(name: string, renewed?: string): void {
    for (const [listener, wanted] of this.listeners) if (wanted === name) listener(renewed);
  }
}
