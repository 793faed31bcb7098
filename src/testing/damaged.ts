import * as fc from "fast-check";

/** Copies of a sound message with a few bytes overwritten, and sometimes its end cut off. */
export function damaged(sound: Buffer): fc.Arbitrary<Buffer> {
  const place = fc.noBias(fc.nat(sound.length - 1));
  const edits = fc.array(fc.tuple(place, fc.nat(255)), { minLength: 1, maxLength: 4 });
  return fc.tuple(edits, fc.option(place, { nil: undefined, freq: 2 })).map(([edits, end]) => {
    const copy = Buffer.from(sound);
    for (const [index, byte] of edits) copy[index] = byte;
    return copy.subarray(0, end);
  });
}
