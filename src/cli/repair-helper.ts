import { fence } from "../replug/helper/fence.ts";
import type { RepairReply } from "../replug/protocol.ts";
import { messageOf } from "../runtime/errors.ts";

/** The command of devplugd-repair@.service. Its standard input and output are one connection from an agent. */
export async function repairHelper(options: { config?: string }): Promise<number> {
  process.umask(0);
  async function reply(line: string): Promise<RepairReply> {
    const request = JSON.parse(line);
    return request.fence
      ? fence(request)
      : (await import("../replug/helper/answer.ts")).answer(request, options.config);
  }
  for await (const line of console) {
    if (!line) continue;
    console.log(
      JSON.stringify(await reply(line).catch((error: unknown) => ({ isFenced: false, error: messageOf(error) }))),
    );
  }
  return 0;
}
