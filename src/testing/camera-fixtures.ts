import { Camera } from "./camera.ts";
import { afterTest } from "./fixtures.ts";

export const LOGIN = { username: "op<&>erator", password: "pässword-4711" };
export const DEFAULT_LOGIN = { username_default: LOGIN.username, password_default: LOGIN.password };

/** Discovery properties, as a handler gets them. */
export function bytesOf(properties) {
  return new Map(Object.entries(properties).map(([name, text]) => [name, Buffer.from(text)]));
}

/** Starts cameras, numbered from 1. They stop when the test ends. */
export async function startCameras(...options) {
  const cameras = await Promise.all(options.map((one, index) => Camera.start({ number: index + 1, ...one })));
  for (const camera of cameras) afterTest(() => camera.stop());
  return cameras;
}
