import { startDevices } from "../../e2e/akri/devices.ts";
import { AGENT_KUBECONFIG, setUpAkri } from "../../e2e/akri/setup.ts";
import { CONFIGURATION, INSTANCE } from "../../src/akri/objects.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { type Bench, report } from "./figures.ts";

const CAMERAS = 200;
const HANGING = 20;
const PROBE_SECONDS = 1;
const LOGIN = { username: "bench", password: "bench" };
/** Half hang on the first call. The rest hang on the second, so they are known to be cameras and get an Instance. */
const HANGS_ON = ["GetSystemDateAndTime", "GetNetworkInterfaces"];
const INSTANCES = CAMERAS - HANGING / 2;

/** Times from creating a Configuration until the agent has queried every camera, and until the last Instance exists. */
export const cameras: Bench = async (cluster) => {
  const { admin, list } = await setUpAkri(cluster);
  const fleet = Array.from({ length: CAMERAS }, (_, index) => ({
    number: index + 1,
    port: 8080,
    login: LOGIN,
    delayMs: (index * 500) / CAMERAS,
    hangsOn: index % (CAMERAS / HANGING) === 0 ? HANGS_ON[Number(index < CAMERAS / 2)] : undefined,
  }));
  await startDevices(cluster, "cameras", { cameras: fleet, multicastOn: "192.0.2.1" });
  // Only one discovery round, so that a second cannot hide what the first missed.
  await cluster.install({ kubeconfig: AGENT_KUBECONFIG, akri: { onvif: { intervalSeconds: 3600 } } });

  const metadata = { namespace: "default", name: "cameras" };
  const discoveryHandler = {
    name: "onvif",
    discoveryDetails: `discoveryTimeoutSeconds: ${PROBE_SECONDS}`,
    discoveryProperties: Object.entries(LOGIN).map(([key, value]) => ({ name: `${key}_default`, value })),
  };
  const start = Date.now() / 1000;
  await admin.create(CONFIGURATION, { metadata, spec: { discoveryHandler } });
  try {
    await Bun.sleep(PROBE_SECONDS * 1000);
    const instances = await eventually(async () => {
      await Bun.sleep(250);
      const instances = await list(INSTANCE);
      if (instances.length < INSTANCES) throw new Error(`there are ${instances.length} of ${INSTANCES} Instances`);
      return instances;
    });
    const written = Date.now() / 1000 - start;
    const complete = instances.filter(({ spec }) => spec?.brokerProperties?.ONVIF_DEVICE_MAC_ADDRESS).length;
    if (complete !== CAMERAS - HANGING) throw new Error(`${complete} cameras have told their addresses`);

    const log = await cluster.run("journalctl", "-q", "-o", "short-unix", "-u", "devplugd", "--since", `@${start}`);
    const found = /^([\d.]+) .* found configuration=default\/cameras /m.exec(log);
    if (!found) throw new Error(`the agent has not logged its findings:\n${log}`);
    const what = `ONVIF: ${CAMERAS} cameras, ${HANGING} hanging, ${PROBE_SECONDS} s probe`;
    report(`${what}, all settled`, `${(Number(found[1]) - start).toFixed(2)} s`);
    report(`${what}, Instances written`, `${written.toFixed(2)} s`);
  } finally {
    await admin.delete(CONFIGURATION, metadata, {});
    await eventually(async () => {
      await Bun.sleep(250);
      if (await admin.get(CONFIGURATION, metadata)) throw new Error("the Configuration is not deleted");
    }, 60_000);
    await cluster.systemctl("stop", "devplugd", "cameras");
  }
};
