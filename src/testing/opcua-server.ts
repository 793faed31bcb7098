import { join } from "node:path";
import { OPCUACertificateManager, OPCUAServer } from "node-opcua";

/** A real server, from an implementation that shares nothing with ours. It keeps its keys in `directory`. */
export async function startOpcuaServer(directory: string, name: string, port = 0) {
  const keys = (folder) => new OPCUACertificateManager({ rootFolder: join(directory, folder) });
  const server = new OPCUAServer({
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    port,
    resourcePath: `/UA/${name}`,
    serverInfo: { applicationName: { text: name } },
    serverCertificateManager: keys("server"),
    userCertificateManager: keys("users"),
  });
  await server.start();
  return server;
}
