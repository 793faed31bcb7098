const STEPS = ["down", "booted", "wiped", "bound", "listening"];
const DIAL_LIMIT_MS = 10_000;

/**
 * Kubelet's device manager on a fake clock, with the orderings seen in real ones: start-up in separate steps, clean-up
 * some time after a stream ends, and plugins tracked by name alone (or, with `byPath`, by name and socket, as from
 * 1.37).
 */
export class SimulatedKubelet {
  step = "down";
  /** Resource name to the plugin that Allocate would go to, and to its healthy IDs. */
  endpoints = new Map();
  healthy = new Map();
  registrations = [];

  private generation = 0;
  private clients = new Map();
  private connections = new Set();
  private links = new Set();
  private watched = new Map();

  constructor(
    private world,
    private byPath,
  ) {}

  /** Runs `action` after a random delay, unless this kubelet has died by then. */
  private later(maxMs, action) {
    const { generation } = this;
    this.world.later(maxMs, () => generation === this.generation && action());
  }

  advance() {
    const { files } = this.world;
    if (this.step === "listening") return;
    this.step = STEPS[STEPS.indexOf(this.step) + 1];
    if (this.step === "wiped") for (const name of [...files.direct.keys()]) this.world.removeFile("direct", name);
    if (this.step === "bound") this.world.addFile("direct", "kubelet.sock", {});
    if (this.step === "listening") this.later(50, () => this.watchRegistry());
  }

  crash() {
    this.generation++;
    this.step = "down";
    for (const connection of this.connections) {
      connection.open = false;
      this.world.later(20, () => connection.notifyPlugin());
    }
    for (const link of this.links) this.world.later(20, link.close);
    for (const state of [this.endpoints, this.healthy, this.clients, this.connections, this.links, this.watched]) {
      state.clear();
    }
  }

  accept() {
    if (this.step !== "listening") throw new Error("connection refused");
    const closed = Promise.withResolvers();
    const link = { closed: closed.promise, close: () => closed.resolve() };
    const broken = closed.promise.then(() => Promise.reject(new Error("connection closed")));
    broken.catch(() => {});
    this.links.add(link);
    link.register = (resource, socket) => {
      const reply = Promise.withResolvers();
      if (this.links.has(link)) this.later(10, () => this.register(resource.name, socket, reply));
      return Promise.race([reply.promise, broken]);
    };
    return link;
  }

  view() {
    if (this.step === "down") throw new Error("connection refused");
    return new Map([...this.healthy].filter(([, ids]) => ids.length > 0).map(([name, ids]) => [name, new Set(ids)]));
  }

  /** Drops kubelet's connections to a plugin. */
  cut(name) {
    for (const connection of this.connections) if (connection.name === name) this.close(connection);
  }

  cutLinks() {
    for (const link of this.links) link.close();
    this.links.clear();
  }

  private register(name, socket, reply, waitedMs = 0) {
    if (waitedMs === 0) this.registrations.push(name);
    const server = this.world.files.direct.get(socket);
    if (this.byPath && this.clients.has(`${name} ${socket}`)) {
      return reply.reject(new Error("device plugin already connected"));
    }
    if (!server?.alive) {
      if (waitedMs >= DIAL_LIMIT_MS) return reply.reject(new Error("failed to dial device plugin"));
      return this.world.clock.after(1000, () =>
        this.later(0, () => this.register(name, socket, reply, waitedMs + 1000)),
      );
    }
    const failure = this.world.nextFailure();
    if (failure === "refuse") return reply.reject(new Error("failed to get device plugin options"));
    if (failure !== "no-stream") this.connect(name, socket, server);
    this.later(10, () => (failure === "lose-reply" ? reply.reject(new Error("reset")) : reply.resolve()));
  }

  private watchRegistry() {
    const { registry } = this.world.files;
    for (const [socket, name] of this.watched) {
      if (registry.has(socket)) continue;
      this.watched.delete(socket);
      this.later(20, () => this.disconnect(this.keyOf(name, socket), 0));
    }
    for (const [socket, server] of registry) {
      if (this.watched.has(socket) || !server.alive) continue;
      this.watched.set(socket, server.name);
      this.later(20, () => {
        if (!server.alive || !registry.has(socket)) return;
        this.registrations.push(server.name);
        const failure = this.world.nextFailure();
        if (failure === "refuse") server.events.refused("failed to get device plugin options");
        else if (failure !== "no-stream") this.connect(server.name, socket, server);
      });
    }
    const { generation } = this;
    this.world.clock.after(1000, () => generation === this.generation && this.watchRegistry());
  }

  private keyOf(name, socket) {
    return this.byPath ? `${name} ${socket}` : name;
  }

  connect(name, socket, server) {
    const connection = {
      name,
      server,
      key: this.keyOf(name, socket),
      open: true,
      stopped: false,
      close: () => this.close(connection),
      notifyPlugin() {
        server.connections.delete(connection);
        if (connection.stream) connection.stream.ended();
        else if (server.alive) server.events.closedBeforeList();
      },
      /** Lists arrive in order, and the newest replaces any still in flight. */
      send: (ids) => {
        connection.newest = ids;
        this.later(10, () => connection.open && this.healthy.set(name, connection.newest));
      },
    };
    this.connections.add(connection);
    this.clients.set(connection.key, connection);
    this.endpoints.set(name, connection);
    server.connections.add(connection);
    this.later(10, () => connection.open && server.openStream(connection));
    return connection;
  }

  private close(connection) {
    if (!this.connections.delete(connection)) return;
    connection.open = false;
    this.world.later(10, () => connection.notifyPlugin());
    this.later(200, () => this.disconnect(connection.key, 30));
  }

  /** Disconnects whichever plugin has the key by now. Marking its resource unhealthy is a separate step. */
  private disconnect(key, gapMs) {
    const client = this.clients.get(key);
    if (!client) return;
    this.clients.delete(key);
    this.close(client);
    const { name } = client;
    const mark = () => {
      const survivor = [...this.clients.values()].find((other) => other.name === name);
      if (this.byPath && survivor) return void this.endpoints.set(name, survivor);
      this.healthy.delete(name);
      this.endpoints.get(name).stopped = true;
    };
    // In kubelet the gap is microseconds. It is widened here wherever the pod-resources API could reveal it.
    if (gapMs > 0 && this.healthy.get(name)?.length > 0 && !this.byPath) this.later(gapMs, mark);
    else mark();
  }
}
