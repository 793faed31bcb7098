import { messageOf } from "../src/runtime/errors.ts";

/** Ends a script with the messages of an error and its causes. With DEBUG set, the stack is shown too. */
export function exitWith(error: unknown): never {
  if (process.env.DEBUG) throw error;
  const messages = [messageOf(error)];
  for (let cause = error; cause instanceof Error && cause.cause; cause = cause.cause)
    messages.push(messageOf(cause.cause));
  console.error(messages.join("\n  because: "));
  process.exit(1);
}
