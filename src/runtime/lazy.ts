/** A part that is built at its first use, so that its code is loaded only on nodes that need it. */
export class Lazy<T> {
  /** Undefined until `get` has been called. */
  loaded?: T;

  constructor(private readonly load: () => T) {}

  get(): T {
    this.loaded ??= this.load();
    return this.loaded;
  }
}
