import { drainMicrotasks } from "bun:jsc";

/** A clock that moves only in `advance`. Promises settle between timers, as they would on a real event loop. */
export class FakeClock {
  private time = 0;
  private timers = [];

  now() {
    return this.time;
  }

  after(delayMs, callback) {
    const timer = { at: this.time + Math.max(0, delayMs), callback };
    this.timers.splice(this.timers.findLastIndex(({ at }) => at <= timer.at) + 1, 0, timer);
    return () => {
      const index = this.timers.indexOf(timer);
      if (index >= 0) this.timers.splice(index, 1);
    };
  }

  sleep(delayMs) {
    return new Promise((resolve) => this.after(delayMs, resolve));
  }

  get pending() {
    return this.timers.length;
  }

  advance(ms, afterEachTimer = () => {}) {
    const end = this.time + ms;
    drainMicrotasks();
    while (this.timers[0]?.at <= end) {
      const { at, callback } = this.timers.shift();
      this.time = at;
      callback();
      drainMicrotasks();
      afterEachTimer();
    }
    this.time = end;
  }
}
