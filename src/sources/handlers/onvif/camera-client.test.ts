import { describe, expect, test } from "bun:test";
import { systemClock } from "../../../runtime/clock.ts";
import { bytesOf, DEFAULT_LOGIN, LOGIN, startCameras } from "../../../testing/camera-fixtures.ts";
import { FakeClock } from "../../../testing/fake-clock.ts";
import { afterTest } from "../../../testing/fixtures.ts";
import { CameraClient } from "./camera-client.ts";
import { readCredentials } from "./credentials.ts";
import { endpointOf } from "./endpoint.ts";

const NEVER = new AbortController().signal;

const addressQueries = (camera) => camera.requests.filter(({ operation }) => operation === "GetNetworkInterfaces");

describe("the camera client", () => {
  // `endpointOf` refuses every loopback address but the sender's, and tests call only loopback. So they build the
  // endpoints themselves.
  const clientOn = (clock) =>
    new CameraClient(clock, readCredentials(bytesOf(DEFAULT_LOGIN)), async (xaddr, sender) => {
      const url = new URL(xaddr);
      const address = url.hostname.replace(/[[\]]/g, "");
      return { url, address, isSender: address === sender };
    });
  const answerOf = ({ identity, xaddrs }) => ({ uuid: identity.uuid, sender: identity.ip, scopes: [], xaddrs });

  test("reaches every XAddr, and logs in only at the host that answered", async () => {
    const [camera] = await startCameras({ login: LOGIN, alsoAt: ["::1", "127.8.0.1"] });
    const answer = { ...answerOf(camera), xaddrs: camera.xaddrs.toReversed() };
    const { reached, addresses } = await clientOn(systemClock).query(answer, NEVER);
    expect(reached.map(({ xaddr }) => xaddr)).toEqual(answer.xaddrs);
    expect(addresses).toEqual({ ip: camera.identity.ip, mac: camera.identity.mac });

    const { error } = await clientOn(systemClock).query({ ...answer, sender: "127.9.9.9" }, NEVER);
    expect(error).toContain("when asked without credentials, at 127.8.0.1");
    const logins = camera.requests.filter(({ body }) => body.includes("UsernameToken"));
    expect(logins.map(({ host }) => host)).toEqual([camera.identity.ip]);
  });

  test("tries a refused login again only after ten minutes, so that the camera does not lock the account", async () => {
    const [camera] = await startCameras({ login: { ...LOGIN, password: "changed" } });
    const clock = new FakeClock();
    const client = clientOn(clock);
    const after = (ms) => {
      clock.advance(ms);
      client.pruneCache();
      return client.query(answerOf(camera), NEVER);
    };
    await after(0);
    camera.options = { ...camera.options, login: LOGIN };
    expect([(await after(599_000)).addresses, addressQueries(camera).length]).toEqual([undefined, 1]);
    expect([(await after(1000)).addresses.mac, addressQueries(camera).length]).toEqual([camera.identity.mac, 2]);
  });
});

test.each([
  ["goes unanswered is not repeated at once", () => new Response("<", { status: 200 }), 1],
  ["meets a camera that is still starting is repeated", () => new Response("", { status: 503 }), 2],
])("a login that %s", async (_, reply, logins) => {
  let seen = 0;
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    async fetch(request) {
      if (!(await request.text()).includes("UsernameToken")) {
        return new Response("<Envelope><Body><GetSystemDateAndTimeResponse/></Body></Envelope>");
      }
      seen++;
      return reply();
    },
  });
  afterTest(() => server.stop(true));
  const endpoint = async (xaddr) => ({ url: new URL(xaddr), address: "127.0.0.1", isSender: true });
  const client = new CameraClient(systemClock, readCredentials(bytesOf(DEFAULT_LOGIN)), endpoint);
  const answer = { uuid: "u", sender: "127.0.0.1", scopes: [], xaddrs: [server.url.href] };
  for (let search = 0; search < 2; search++) await client.query(answer, NEVER);
  expect(seen).toBe(logins);
});

describe("an XAddr", () => {
  const NAMES = { "cam.example": ["192.0.2.9", "192.0.2.7"], "sly.example": ["127.0.0.1"], "none.example": [] };
  const judge = (xaddr, sender = "192.0.2.7") => endpointOf(xaddr, sender, async (host) => NAMES[host] ?? [host]);

  test.each([
    ["http://192.0.2.7:8080/onvif", "192.0.2.7", true],
    ["http://cam.example/onvif", "192.0.2.7", true],
    ["http://192.0.2.8/onvif", "192.0.2.8", false],
    ["http://[2001:db8::7]/onvif", "2001:db8::7", false],
  ])("%s is called at %s; credentials: %j", async (xaddr, address, isSender) => {
    expect(await judge(xaddr)).toMatchObject({ address, isSender });
  });

  test.each(["127.0.0.1", "0x7f.1", "0", "sly.example", "169.254.7.7", "[::1]", "[::]", "[::ffff:127.0.0.1]"])(
    "at %s is not called",
    (host) => expect(judge(`http://${host}/`)).rejects.toThrow("is a local address"),
  );

  test("that is link-local is called if it is the one that answered", async () => {
    expect(await judge("http://169.254.7.7/", "169.254.7.7")).toMatchObject({ isSender: true });
  });

  test("whose name does not resolve says so", () =>
    expect(judge("http://none.example/")).rejects.toThrow("none.example does not resolve"));
});
