const under = (prefix, values) =>
  Object.fromEntries(Object.entries(values).map(([key, value]) => [prefix + key, value]));

/** Puts `nvidia.com/` before each key. */
export const labels = (values) => under("nvidia.com/", values);

/** What GPU Feature Discovery 0.20 gives for that many of the fakes' GPUs, but for its timestamp. */
export const wholeGpuLabels = (count, more = {}) =>
  labels({
    ...under("cuda.driver-version.", { full: "570.86.15", major: "570", minor: "86", revision: "15" }),
    ...under("cuda.driver.", { major: "570", minor: "86", rev: "15" }),
    ...under("cuda.runtime-version.", { full: "12.8", major: "12", minor: "8" }),
    ...under("cuda.runtime.", { major: "12", minor: "8" }),
    ...under("gpu.", {
      product: "NVIDIA-A100",
      count: String(count),
      memory: "40960",
      "compute.major": "8",
      "compute.minor": "0",
      family: "ampere",
      replicas: "1",
      "sharing-strategy": "none",
      machine: "unknown",
      mode: "unknown",
    }),
    "mig.capable": "true",
    "mps.capable": "false",
    "vgpu.present": "false",
    ...more,
  });

/** For that many 1g.5gb devices, without the domain. */
export const migLabels = (prefix, count, more = {}) =>
  under(`${prefix}.`, {
    product: "NVIDIA-A100-MIG-1g.5gb",
    count: String(count),
    replicas: "1",
    "sharing-strategy": "none",
    memory: "4864",
    multiprocessors: "14",
    ...under("slices.", { gi: "1", ci: "1" }),
    ...under("engines.", { copy: "1", decoder: "2", encoder: "3", jpeg: "4", ofa: "5" }),
    ...more,
  });

export const parseFeatures = (text) =>
  Object.fromEntries(
    text
      .trim()
      .split("\n")
      .map((line) => line.split("=")),
  );
