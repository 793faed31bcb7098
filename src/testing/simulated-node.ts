import { Reconciler } from "../deviceplugin/reconciler.ts";
import { healthySlotIds } from "../model/resource.ts";
import { FakeClock } from "./fake-clock.ts";
import { device, recordLog } from "./fixtures.ts";
import { SimulatedKubelet } from "./simulated-kubelet.ts";

const POLL_MS = 10_000;

/** The real reconciler on a simulated node, where every step takes a seeded random time. */
export class SimulatedNode {
  clock = new FakeClock();
  files = { direct: new Map(), registry: new Map() };
  desired = new Map();
  /** How file events are delivered: "prompt", "late" or "dropped". */
  events = "prompt";
  /** What will go wrong with kubelet's next registrations. */
  failures = [];
  violations = [];
  otherPlugins = new Map();

  private operations = new Set();
  private sockets = 0;

  constructor({ seed = 1, byPath = false } = {}) {
    this.random = () => {
      seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
      return seed / 2 ** 32;
    };
    Object.assign(this, recordLog());
    this.kubelet = new SimulatedKubelet(this, byPath);
    this.startAgent();
  }

  later(maxMs, action) {
    this.clock.after(this.random() ** 2 * maxMs, action);
  }

  nextFailure() {
    return this.failures.shift();
  }

  addFile(directory, name, server) {
    this.files[directory].set(name, server);
    this.emitFileEvent(name);
  }

  removeFile(directory, name) {
    if (this.files[directory].delete(name)) this.emitFileEvent(name);
  }

  emitFileEvent(name) {
    if (this.events !== "dropped") this.later(this.events === "late" ? 3000 : 2, () => this.agent.onChange?.(name));
  }

  socketsOf(name) {
    return Object.entries(this.files).flatMap(([directory, files]) =>
      [...files].filter(([, server]) => server.name === name).map(([socket]) => ({ directory, socket })),
    );
  }

  offer(name, ids, route = "direct", checkBeforeStart = false) {
    const devices = ids.map((id) => device(id));
    const slots = new Map(devices.map((entry) => [entry.id, entry]));
    this.desired.set(name, { name, socket: `${name}.sock`, route, checkBeforeStart, devices, slots });
    this.agent.reconciler.offer(this.desired.get(name));
  }

  withdraw(name) {
    this.desired.delete(name);
    this.agent.reconciler.withdraw(name);
  }

  startKubelet() {
    while (this.kubelet.step !== "listening") this.kubelet.advance();
  }

  /** Another plugin registers the name, or, if it is there already, leaves. */
  toggleOtherPlugin(name) {
    const other = this.otherPlugins.get(name);
    if (other) {
      this.otherPlugins.delete(name);
      other.close();
      this.emitFileEvent("other.sock");
    } else if (this.kubelet.step === "listening") {
      const server = { connections: new Set(), openStream: (connection) => connection.send(["foreign"]) };
      this.otherPlugins.set(name, this.kubelet.connect(name, "other.sock", server));
      this.emitFileEvent("other.sock");
    }
  }

  /** Simulates kill -9, and a new agent that removes the stale sockets. */
  restartAgent() {
    this.agent.alive = false;
    for (const server of this.agent.servers) {
      server.alive = false;
      for (const connection of server.connections) connection.close();
      for (const { directory, socket } of this.socketsOf(server.name)) this.removeFile(directory, socket);
    }
    this.operations.clear();
    this.startAgent();
  }

  /** Advances the clock, and checks the invariants after every timer. */
  run(ms) {
    this.clock.advance(ms, () => {
      const owners = [...this.files.direct.values(), ...this.files.registry.values()].filter(({ name }) => name);
      if (new Set(owners.map(({ name }) => name)).size < owners.length) this.violations.push("two sockets");
      if (this.violations.length > 0) throw new Error(`${this.violations[0]} at ${this.clock.now()} ms`);
    });
  }

  /** The device IDs that kubelet could allocate to a pod. */
  usable(name) {
    const endpoint = this.kubelet.endpoints.get(name);
    return endpoint?.open && !endpoint.stopped ? this.kubelet.healthy.get(name) : undefined;
  }

  private startAgent() {
    const agent = { alive: true, servers: new Set() };
    const clock = {
      now: () => this.clock.now(),
      after: (ms, call) => this.clock.after(ms, () => agent.alive && call()),
    };
    const pause = (maxMs) => new Promise((resolve) => this.later(maxMs, () => agent.alive && resolve()));
    const operation = async (name, work) => {
      if (!agent.alive) return new Promise(() => {});
      if (this.operations.has(name)) this.violations.push(`two operations on ${name}`);
      this.operations.add(name);
      try {
        return await work();
      } finally {
        this.operations.delete(name);
      }
    };
    const host = {
      dialKubelet: async () => {
        await pause(2);
        const link = this.kubelet.accept();
        const register = (resource, socket) => {
          const server = [...agent.servers].find(({ name }) => name === resource.name);
          if (server?.hasStream()) this.violations.push(`${resource.name} registered with a stream open`);
          return link.register(resource, socket);
        };
        return { ...link, register };
      },
      warmUp: async () => {},
      kubeletView: async () => {
        await pause(5);
        return this.kubelet.view();
      },
      openEndpoint: (resource, events) =>
        operation(resource.get().name, async () => {
          await pause(5);
          return this.createEndpoint(agent, resource, events, pause, (work) => operation(resource.get().name, work));
        }),
      watchSockets: (onChange) => {
        agent.onChange = onChange;
        const poll = () => {
          onChange(undefined);
          clock.after(POLL_MS, poll);
        };
        clock.after(POLL_MS, poll);
        return () => {};
      },
    };
    this.agent = agent;
    agent.reconciler = new Reconciler({ host, clock, log: this.log, problems: this.problems, random: this.random });
    for (const resource of this.desired.values()) agent.reconciler.offer(resource);
  }

  private createEndpoint(agent, resource, events, pause, operation) {
    const { name, route } = resource.get();
    const directory = route === "direct" ? "direct" : "registry";
    const closing = new AbortController();
    const server = {
      name,
      events,
      alive: true,
      connections: new Set(),
      hasStream: () => [...server.connections].some(({ stream, open }) => stream && open),
      openStream(connection) {
        if (!server.alive) return;
        connection.stream = events.streamOpened();
        connection.send(healthySlotIds(resource.get()));
        pause(2).then(connection.stream.listSent);
      },
    };
    agent.servers.add(server);
    void (async () => {
      for await (const current of resource.values(closing.signal)) {
        for (const connection of server.connections) if (connection.stream) connection.send(healthySlotIds(current));
      }
    })();

    const hangUp = async () => {
      for (const connection of server.connections) connection.close();
      await pause(20);
    };
    const endpoint = {
      socket: undefined,
      isReachable: () => this.files[directory].get(endpoint.socket) === server,
      unlisten: () => {
        if (endpoint.isReachable()) this.removeFile(directory, endpoint.socket);
        endpoint.socket = undefined;
      },
      listen: (kind) =>
        operation(async () => {
          endpoint.unlisten();
          await pause(5);
          endpoint.socket = kind === "stable" ? `${name}.sock` : `${name}.${++this.sockets}.sock`;
          this.addFile(directory, endpoint.socket, server);
        }),
      hangUp: () => operation(hangUp),
      close: () =>
        operation(async () => {
          endpoint.unlisten();
          server.alive = false;
          closing.abort();
          await hangUp();
          agent.servers.delete(server);
        }),
    };
    return endpoint;
  }
}
