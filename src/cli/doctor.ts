import { diagnose } from "../diagnosis/doctor.ts";
import { type ExitStatus, print, printJson, styled } from "./output.ts";

export async function doctor(options: { config?: string; json?: boolean }): Promise<ExitStatus> {
  const findings = await diagnose(options.config);
  const healthy = findings.every(({ severity }) => severity === "note");
  if (options.json) printJson({ healthy, findings });
  else {
    print(
      ...findings.flatMap(({ severity, resource, cause, fix }) => [
        [styled(severity === "note" ? "yellow" : "red", `${severity}: `), resource ? `${resource}: ` : "", cause],
        [styled("dim", "  fix: "), fix],
      ]),
      ...(healthy ? [styled("green", "No problem found. Kubelet has every device that devplugd offers.")] : []),
    );
  }
  return healthy ? 0 : 1;
}
