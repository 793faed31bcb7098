import type { V1ConfigMap, V1Secret } from "@kubernetes/client-node";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import type { Kind, KubeObject, Stored } from "../../kube/objects.ts";
import type { Clock } from "../../runtime/clock.ts";
import { type Reference, sourceOf } from "./parsed-spec.ts";

/** Each watch takes a connection, and Bun's `fetch` allows 256 in all. */
const MAX_WATCHES = 128;

type DataObject = Stored<V1Secret & V1ConfigMap>;

interface Values extends KubeObject {
  readonly values: ReadonlyMap<string, Uint8Array>;
}

const KINDS: Record<Reference["kind"], Kind<DataObject>> = {
  Secret: { apiVersion: "v1", kind: "Secret", plural: "secrets" },
  ConfigMap: { apiVersion: "v1", kind: "ConfigMap", plural: "configmaps" },
};

interface Reading {
  /** False until the server has answered. */
  readonly known: boolean;
  /** Absent if the object does not exist. */
  readonly values?: ReadonlyMap<string, Uint8Array>;
  /** Why the list or watch failed. The values are then unknown, or may be stale. */
  readonly error?: string;
}

export interface ValueSource {
  read(): Reading;
  close(): void;
}

interface Watched {
  readonly informer: Informer<DataObject, Values>;
  readonly readers: Set<() => void>;
  error?: string;
}

/** Watches each referenced Secret and ConfigMap by name, so that the node never receives any other. */
export class ValueSources {
  private readonly watched = new Map<string, Watched>();

  constructor(
    private readonly client: KubeClient,
    private readonly clock: Clock,
  ) {}

  open(reference: Reference, changed: () => void): ValueSource {
    const key = sourceOf(reference);
    const watched = this.watched.get(key) ?? this.watch(reference);
    const reader = (): void => changed();
    this.watched.set(key, watched);
    const { informer, readers } = watched;
    readers.add(reader);
    return {
      read: () => ({
        known: informer.synced.get(),
        values: informer.get(reference.from)?.values,
        error: watched.error,
      }),
      close: () => {
        if (!readers.delete(reader) || readers.size > 0) return;
        this.watched.delete(key);
        void informer.stop();
      },
    };
  }

  private watch({ kind, from: { namespace, name } }: Reference): Watched {
    if (this.watched.size >= MAX_WATCHES) {
      throw new Error(`this node already follows ${MAX_WATCHES} Secrets and ConfigMaps, which is the limit`);
    }
    const notify = (error?: string): void => {
      watched.error = error;
      for (const reader of watched.readers) reader();
    };
    const watched: Watched = {
      readers: new Set(),
      informer: new Informer({
        client: this.client,
        clock: this.clock,
        kind: KINDS[kind],
        namespace,
        fieldSelector: `metadata.name=${name}`,
        keep: (object) => valuesOf(kind, object),
        onChange: () => notify(),
        onListed: () => notify(),
        onError: notify,
      }),
    };
    return watched;
  }
}

function valuesOf(kind: Reference["kind"], { metadata, data, binaryData }: DataObject): Values {
  const decode = (texts: DataObject["data"], encoding: "base64" | "utf8"): [string, Uint8Array][] =>
    Object.entries(texts ?? {}).map(([key, text]) => [key, Buffer.from(text ?? "", encoding)]);
  const { namespace, name, uid, resourceVersion } = metadata;
  return {
    metadata: { namespace, name, uid, resourceVersion },
    values: new Map([...decode(binaryData, "base64"), ...decode(data, kind === "Secret" ? "base64" : "utf8")]),
  };
}
