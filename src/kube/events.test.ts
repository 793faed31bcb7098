import { expect, test } from "bun:test";
import { FakeApi } from "../testing/fake-api.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { EventRecorder } from "./events.ts";

const THING = { apiVersion: "v1", kind: "Thing" };
const object = { metadata: { namespace: "home", name: "one", uid: "1" } };

test("a warning waits for the server, and is one Event however often and by whichever process it is given", () => {
  const clock = new FakeClock();
  const api = new FakeApi(clock);
  const client = api.client(() => ({ lose: clock.now() < 5000 ? "request" : undefined }));
  const recorder = () => new EventRecorder({ client, clock, log() {}, source: { component: "test" } });
  const first = recorder();
  for (let minute = 0; minute < 20; minute++) {
    first.warn(THING, object, "Bad", "line\nbreak");
    clock.advance(60_000);
  }
  expect(api.history).toHaveLength(1);

  recorder().warn(THING, object, "Bad", "line\nbreak");
  first.warn(THING, object, "Bad", "another");
  clock.advance(1000);
  expect(api.all({ kind: "Event" }).map(({ message }) => message)).toEqual(["line\\u000abreak", "another"]);
});
