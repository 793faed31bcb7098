import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { brokerJobs, brokerPods, configurationServices, instanceServices } from "./desired.ts";

const configuration = (spec, name = "cam") => ({ metadata: { namespace: "home", name, generation: 4 }, spec });
const instance = (spec = {}, name = "cam-8120fe") => ({
  metadata: { namespace: "home", name },
  spec: { configurationName: "cam", nodes: ["node-a"], ...spec },
});
const podsOf = (brokerPodSpec, found = instance()) =>
  brokerPods(configuration({ brokerSpec: { brokerPodSpec } }), found);

test("the placeholder becomes the Instance's resource in every container that has it, and in no other", () => {
  const amounts = { "{{PLACEHOLDER}}": "2", cpu: "1" };
  const container = { resources: { limits: amounts, requests: amounts } };
  const [{ spec }] = podsOf({ containers: [container, { name: "plain" }], initContainers: [container] });
  const filled = { "akri.sh/cam-8120fe": "2", cpu: "1" };
  expect(spec.containers).toEqual([{ resources: { limits: filled, requests: filled } }, { name: "plain" }]);
  expect(spec.initContainers).toEqual([spec.containers[0]]);
});

test("the node's term follows the user's own", () => {
  const required = (...nodeSelectorTerms) => ({
    requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms },
  });
  const [{ spec }] = podsOf({ affinity: { podAffinity: {}, nodeAffinity: required("own") } });
  const term = { matchFields: [{ key: "metadata.name", operator: "In", values: ["node-a"] }] };
  expect(spec.affinity).toEqual({ podAffinity: {}, nodeAffinity: required("own", term) });
});

test("a Job's Pods keep their labels, and gain Akri's and the device", () => {
  const pod = { containers: [{ resources: { limits: { "{{PLACEHOLDER}}": 1 } } }] };
  const brokerJobSpec = { parallelism: 2, template: { metadata: { labels: { own: "yes" } }, spec: pod } };
  const [{ metadata, spec }] = brokerJobs(configuration({ brokerSpec: { brokerJobSpec } }), instance());
  expect(metadata.name).toBe("cam-8120fe-4-job");
  expect(spec).toEqual({
    parallelism: 2,
    template: {
      metadata: { labels: { own: "yes", "akri.sh/configuration": "cam", "akri.sh/instance": "cam-8120fe" } },
      spec: { containers: [{ resources: { limits: { "akri.sh/cam-8120fe": 1 } } }] },
    },
  });
});

test("a node with a long name still gets a broker with valid labels", () => {
  const node = `ip-10-0-0-1.${"compute.".repeat(8)}internal`;
  const [{ metadata }] = podsOf({}, instance({ shared: true, nodes: [node] }));
  expect(metadata.name).toBe(`${node}-cam-8120fe-pod`);
  for (const value of Object.values(metadata.labels)) expect(value).toMatch(/^\w[\w.-]{0,61}\w$/);
});

test("a spec of any shape is passed on for the server to validate, and is not modified", () => {
  const fields = ["containers", "resources", "limits", "affinity", "nodeAffinity", "template", "spec", "selector"];
  const { map } = fc.letrec((tie) => ({
    map: fc.dictionary(fc.constantFrom(...fields), tie("any"), { maxKeys: 3, noNullPrototype: true }),
    any: fc.oneof(
      { maxDepth: 4 },
      fc.constantFrom(null, 1, "text"),
      tie("map"),
      fc.array(tie("any"), { maxLength: 2 }),
    ),
  }));
  fc.assert(
    fc.property(map, (spec) => {
      const before = structuredClone(spec);
      const brokerSpec = { brokerPodSpec: spec, brokerJobSpec: spec };
      const parent = configuration({ brokerSpec, instanceServiceSpec: spec, configurationServiceSpec: spec });
      for (const make of [brokerPods, brokerJobs, instanceServices, configurationServices]) {
        expect(make(parent, instance())).toHaveLength(1);
      }
      expect(spec).toEqual(before);
    }),
    { seed: 6 },
  );
});
