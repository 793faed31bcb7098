import { join } from "node:path";
import * as v from "valibot";
import { StoredFile } from "../../../runtime/stored-file.ts";
import { Registration } from "./registration.ts";

const MAX_NAMES = 256;
/** A handler in a pod has a new address after each restart, so the oldest makes room. */
const MAX_ENDPOINTS_PER_NAME = 16;

const Stored = v.object({ registrations: v.array(Registration) });

/** `renewed` is the endpoint that has just registered, perhaps not for the first time. */
export type OnRegistration = (renewed?: string) => void;

export function registrationsFile(stateDirectory: string): StoredFile<typeof Stored> {
  return new StoredFile(join(stateDirectory, "handlers.json"), Stored);
}

/** Which handlers there are, and where. */
export class Registry {
  private readonly byName: Map<string, readonly Registration[]>;
  private readonly followers = new Map<OnRegistration, string>();

  constructor(
    registrations: readonly Registration[],
    private readonly onChange: () => void = () => {},
  ) {
    this.byName = Map.groupBy(registrations, ({ name }) => name);
  }

  all(): Registration[] {
    return [...this.byName.values()].flat();
  }

  /** The oldest first. */
  named(name: string): readonly Registration[] {
    return this.byName.get(name) ?? [];
  }

  /** Says whether it was news. Throws if there is no room. */
  add(registration: Registration): boolean {
    const { name, endpoint } = registration;
    if (!this.byName.has(name) && this.byName.size >= MAX_NAMES) {
      throw new Error(`${MAX_NAMES} handlers have registered, which is the limit`);
    }
    const isNews = !this.named(name).some((known) => Bun.deepEquals(known, registration));
    if (isNews) this.set(name, [...this.without(name, endpoint), registration].slice(-MAX_ENDPOINTS_PER_NAME));
    this.tell(name, endpoint);
    return isNews;
  }

  forget(name: string, endpoint: string): void {
    this.set(name, this.without(name, endpoint));
    this.tell(name);
  }

  /** Gives the function that stops following. */
  follow(name: string, follower: OnRegistration): () => void {
    this.followers.set(follower, name);
    return () => this.followers.delete(follower);
  }

  private without(name: string, endpoint: string): Registration[] {
    return this.named(name).filter((known) => known.endpoint !== endpoint);
  }

  private set(name: string, registrations: readonly Registration[]): void {
    if (registrations.length > 0) this.byName.set(name, registrations);
    else this.byName.delete(name);
    this.onChange();
  }

  private tell(name: string, renewed?: string): void {
    for (const [follower, followed] of this.followers) if (followed === name) follower(renewed);
  }
}
