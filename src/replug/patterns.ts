// Apart from protocol.ts, so that a fence can check its request without loading a library.

export const CONTAINER_ID = /^[0-9a-f]{64}$/;
export const DEVICE_NUMBER = /^(char|block)\/\d{1,4}:\d{1,7}$/;
