import { expect, test } from "bun:test";
import { allocationOf } from "./allocation.ts";
import { joinPodList } from "./pod-list.ts";

const NAMES = new Map([["uid", { namespace: "ns", pod: "web" }]]);
const checkpointed = (container) => [{ ...allocationOf("a.com/b", "device-plugin", "x::1"), podUid: "uid", container }];
const listed = (pod, container, ...devices) => ({ namespace: "ns", pod, container, devices });
const DEVICE = { resource: "a.com/b", id: "x::1" };

test("a container in both records is one allocation, with its pod's UID and name", () => {
  for (const names of [NAMES, new Map()]) {
    expect(joinPodList(checkpointed("main"), [listed("web", "main", DEVICE)], names)).toMatchObject([
      { deviceId: "x", podUid: "uid", pod: "web", inPodList: true },
    ]);
  }
});

test.each([
  ["is an init container of a listed pod", "init", [listed("web", "main")], false],
  ["has not been asked about", "main", undefined, false],
  ["is listed without the device", "main", [listed("web", "main")], true],
  ["is in no listed pod", "init", [], true],
])("a container in the checkpoint that %s still holds its device", (_, container, list, mayHaveEnded) => {
  expect(joinPodList(checkpointed(container), list, NAMES)).toMatchObject([
    { pod: "web", inPodList: false, mayHaveEnded },
  ]);
});

test("a holder that only the list has counts too, and is not taken for the checkpoint's pod", () => {
  expect(joinPodList(checkpointed("main"), [listed("next", "main", DEVICE)], NAMES)).toMatchObject([
    { pod: "web", inPodList: false },
    { pod: "next", inPodList: true, replicaId: "x::1" },
  ]);
});

test("a claim has an allocation for each container that uses it", () => {
  const claim = { ...allocationOf("a.com/b", "dra", "x"), claimUid: "c", claim: "gpu", namespace: "ns" };
  const users = ["one", "two"].map((pod) => listed(pod, "main", { resource: "b.a.com", id: "x", claim: "gpu" }));
  expect(joinPodList([claim], users, NAMES).map(({ pod }) => pod)).toEqual(["one", "two"]);
  expect(joinPodList([claim], [], NAMES)).toEqual([claim]);
});
