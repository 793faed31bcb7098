import * as fc from "fast-check";

/** Copies of a valid message with a few bytes overwritten, and sometimes truncated. */
export function damaged(valid: Buffer): fc.Arbitrary<Buffer> {
  const offset = fc.noBias(fc.nat(valid.length - 1));
  const edits = fc.array(fc.tuple(offset, fc.nat(255)), { minLength: 1, maxLength: 4 });
  return fc.tuple(edits, fc.option(offset, { nil: undefined, freq: 2 })).map(([edits, end]) => {
    const copy = Buffer.from(valid);
    for (const [index, byte] of edits) copy[index] = byte;
    return copy.subarray(0, end);
  });
}
