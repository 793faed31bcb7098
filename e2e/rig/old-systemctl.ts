import { chmodSync } from "node:fs";
import type { Cluster } from "./cluster.ts";

const SCRIPT = `#!/bin/sh
case " $* " in
  *" --version "*) echo "systemd 219" ;;
  *" --value "* | *" --now "*) echo "unrecognized option" >&2; exit 1 ;;
  *) exec /bin/systemctl "$@" ;;
esac
`;

/** Wraps a command so that its `systemctl` reports systemd 219, and refuses the options which that lacks. */
export function withOldSystemctl(cluster: Cluster, ...command: string[]): string[] {
  cluster.write("/run/old/systemctl", SCRIPT);
  chmodSync(cluster.path("/run/old/systemctl"), 0o755);
  return ["env", "PATH=/run/old:/usr/sbin:/usr/bin:/sbin:/bin", ...command];
}
