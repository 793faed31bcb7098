import { expect, test } from "bun:test";
import { Metrics } from "./metrics.ts";

const reportOf = (...names) => ({
  version: "1",
  kubelet: { connected: true },
  problems: [],
  resources: names.map((name) => ({ name, state: "registered", backoffSeconds: 0, problems: [], devices: [] })),
});

test("the series of a resource go with it, and those of the others keep their counts", async () => {
  const metrics = new Metrics();
  for (const name of ["akri.sh/gone", "akri.sh/kept"]) {
    metrics.allocated(name, true);
    metrics.recovered(name, 20);
  }
  const text = await metrics.render(reportOf("akri.sh/kept"));
  expect(text).toContain('devplugd_allocations_total{resource="akri.sh/kept",result="success"} 1');
  expect(text).not.toContain("akri.sh/gone");
});
