import { NoAnswerError } from "../runtime/call-gate.ts";
import { some } from "../runtime/text.ts";

/** Collects the paths that hang during one scan, so that the scan can leave them out and still follow the rest. */
export class HungPaths {
  private readonly paths = new Set<string>();

  /** For `catch`: records a NoAnswerError and gives undefined. Other errors are thrown. */
  readonly skip = (error: unknown): undefined => {
    if (!(error instanceof NoAnswerError)) throw error;
    this.paths.add(error.path);
    return undefined;
  };

  get doubt(): string | undefined {
    return this.paths.size > 0 ? `${some([...this.paths].sort())} does not answer` : undefined;
  }

  warnings(): string[] {
    return this.paths.size > 0 ? [`skipped, since it does not answer: ${some([...this.paths].sort())}`] : [];
  }
}
