// The lines of one trace as they come from the broker, until a view takes them.

import { Refusal, now, stream } from './api.js';
import { sleep } from './poll.js';
import { MAX_STREAMS, claimStream } from './streams.js';

/** The most lines that wait to be shown. */
export const WAITING = 400;
const RETRY = 2000;

export class Recording {
  waiting = [];
  /** How many lines before the waiting ones had to make room. */
  skipped = 0;
  isLive = false;
  /** Why the broker turned the trace down, if it did. */
  refusal = null;
  #params;
  #run = null;

  constructor(params) {
    this.#params = params;
  }

  get isRunning() {
    return this.#run !== null;
  }

  start() {
    if (this.isRunning) return;
    this.#run = new AbortController();
    claimStream(this.#run.signal, () =>
      this.stop(`since a browser has room for only ${MAX_STREAMS} traces at once`));
    this.#follow(this.#run.signal);
  }

  /** Leaves a line that marks the gap, and gives the `reason` if there is one. */
  stop(reason) {
    if (!this.isRunning) return;
    this.#end();
    this.#mark(['the trace was stopped here', reason].filter(Boolean).join(', '));
  }

  clear() {
    [this.waiting, this.skipped] = [[], 0];
  }

  #end() {
    this.#run.abort();
    [this.#run, this.isLive] = [null, false];
  }

  async #follow(signal) {
    const receive = (texts) => {
      if (signal.aborted) return;
      [this.isLive, this.refusal] = [true, null];
      this.#take(texts.map((text) => JSON.parse(text)).filter(({ event }) => event !== 'started'));
    };
    while (!signal.aborted) {
      const error = await stream('trace', this.#params, signal, receive).catch((error) => error);
      if (signal.aborted) return;
      if (this.isLive) this.#mark('the connection broke off here');
      this.isLive = false;
      if (error instanceof Refusal) this.refusal = error;
      if (error instanceof Refusal && error.code < 500) return this.#end();
      await sleep(RETRY, signal);
    }
  }

  #mark(detail) {
    this.#take([{ at: now(), event: 'lost', detail }]);
  }

  #take(lines) {
    this.waiting = this.waiting.concat(lines);
    this.skipped += this.waiting.splice(0, this.waiting.length - WAITING).length;
  }
}
