/** What an agent's NVIDIA resources do with the driver, as `devplugd gpus` is told. */
export interface GpuUse {
  /** `changing` lasts until the driver has been let go of, or has been asked again. */
  readonly state: "released" | "changing" | "in use" | "failing";
  readonly warnings: readonly string[];
}
