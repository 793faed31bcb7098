import { ActiveConfigurations } from "../akri/agent/active-configurations.ts";
import { ConfigurationProblems } from "../akri/agent/configuration-problems.ts";
import { Reclaimer } from "../akri/agent/reclaimer.ts";
import { ResourceNames } from "../akri/agent/resource-names.ts";
import { ValueSources } from "../akri/agent/value-sources.ts";
import { healthySlotIds } from "../model/resource.ts";
import { noticeNothing } from "../runtime/file-watcher.ts";
import { FakeClock } from "./fake-clock.ts";
import { recordLog, scratchDirectory } from "./fixtures.ts";

export function discovered(id, more = {}) {
  return { id, properties: { ID: id }, mounts: [], nodes: [], ...more };
}

export function configuration(name, spec = {}, metadata = {}) {
  return {
    metadata: { namespace: "default", name, uid: `${metadata.namespace}-${name}`, ...metadata },
    spec: { discoveryHandler: { name: "test" }, ...spec },
  };
}

/** The part of the Akri agent that faces kubelet, on invented time, with a handler and a kubelet that tests script. */
export class AkriNode {
  /** What the handler answers, or throws. */
  findings = { devices: [], shared: false, warnings: [] };
  settings = { route: "direct", reserved: [] };
  holdings = [];
  traces = [];
  /** By name, as the informer would have them. */
  instances = new Map();
  resources = new Map();
  /** Each offer and withdrawal. */
  changes = [];
  events = [];
  written = [];
  /** What the handler has been opened with. */
  requests = [];
  /** One for each discovery that is open. */
  listeners = new Set();

  constructor({
    node = "node-a",
    api = {},
    client = {},
    clock = new FakeClock(),
    stateDirectory = scratchDirectory(),
  } = {}) {
    const { log, problems } = recordLog();
    Object.assign(this, { node, clock, stateDirectory, problems });
    const answer = (value) => {
      if (value instanceof Error) throw value;
      return value;
    };
    const handler = (request, changed) => {
      this.requests.push(request);
      if (request.details === "bad") throw new Error("the details are bad");
      this.listeners.add(changed);
      return { scan: () => answer(this.findings), close: () => this.listeners.delete(changed) };
    };
    const events = { warn: (_kind, _object, reason, message) => this.events.push(`${reason}: ${message}`) };
    const context = {
      ...{ node, api, clock, log, stateDirectory },
      files: { watch: () => ({ track: (read) => read(noticeNothing), close() {} }) },
      names: new ResourceNames(),
      configurationProblems: new ConfigurationProblems({ clock, problems, events, configuration: () => ({}) }),
      settings: () => this.settings,
      valueSources: new ValueSources(client, clock),
      handler: () => handler,
      instance: ({ name }) => this.instances.get(name),
      untilListed: async () => {},
      onChange: (name, resource) => {
        this.changes.push(`${resource ? "+" : "-"}${name}`);
        if (resource) this.resources.set(name, resource);
        else this.resources.delete(name);
      },
      onInstances: (_, names) => {
        this.written.push(...names);
        if (names.length > 0) this.reclaimer.wake();
      },
      onFirstScan() {},
      onDiscovery() {},
    };
    this.activeConfigurations = new ActiveConfigurations(context, problems);
    this.reclaimer = new Reclaimer({
      ...{ clock, log, problems },
      holdings: async () => answer(this.holdings),
      traces: () => this.traces,
      configurations: () => this.activeConfigurations.all(),
    });
  }

  update(object) {
    const key = `${object.metadata.namespace}/${object.metadata.name}`;
    this.activeConfigurations.update(key, object);
    this.clock.advance(0);
    return this.activeConfigurations.get(key);
  }

  find(devices, shared = false) {
    this.findings = Array.isArray(devices) ? { devices, shared, warnings: [] } : devices;
    for (const changed of this.listeners) changed();
    this.clock.advance(0);
    return this;
  }

  see(instance) {
    this.instances.set(instance.metadata.name, instance);
    for (const active of this.activeConfigurations.all()) active.instanceChanged(instance.metadata.name);
  }

  healthy(name) {
    return healthySlotIds(this.resources.get(`akri.sh/${name}`)).sort();
  }

  allocate(name, ...ids) {
    const resource = this.resources.get(`akri.sh/${name}`);
    return resource.allocate(ids.map((id) => resource.slots.get(id) ?? { id }));
  }

  problemMessages() {
    return this.problems.list().map(({ message }) => message);
  }
}
