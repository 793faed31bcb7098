import { linkScore } from "../../sources/nvidia/gpu.ts";

type Score = (one: number, other: number) => number;

/** `sizes` says how many GPUs share a switch, a host bridge and a NUMA node. */
function pcie(one: number, other: number, sizes: readonly number[]): string {
  const level = sizes.findIndex((size) => Math.floor(one / size) === Math.floor(other / size));
  return ["PIX", "PHB", "NODE"][level] ?? "SYS";
}

/** A DGX-1's NVLinks, by GPU and peer. */
const CUBE_MESH = ["01122000", "10210200", "12020010", "21200001", "20000112", "02001021", "00101202", "00012120"];

/** Machines of 16 GPUs. */
export const TOPOLOGIES: Readonly<Record<string, Score>> = {
  nvswitch: (one, other) => linkScore(0, pcie(one, other, [2, 4, 8])),
  "bridged pairs": (one, other) => linkScore((one ^ other) === 2 ? 12 : 0, pcie(one, other, [4, 8, 8])),
  "two cube meshes": (one, other) =>
    linkScore(one >> 3 === other >> 3 ? Number(CUBE_MESH[one % 8]?.[other % 8]) : 0, pcie(one, other, [2, 4, 8])),
  "uneven PCIe": (one, other) => linkScore(0, pcie(one, other, [3, 6, 12])),
};

export function scoresOf(gpus: readonly number[], score: Score): number[][] {
  return gpus.map((one) => gpus.map((other) => (one === other ? 0 : score(one, other))));
}
