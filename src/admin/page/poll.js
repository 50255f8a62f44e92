// Asking again and again.

import { Refusal, Unreachable } from './api.js';
import { patch } from './dom.js';
import { failure, missingShards } from './parts.js';

/**
 * Runs `step` now, and `interval` milliseconds after each run ends, until `signal` aborts. Nothing
 * runs while the tab is hidden. A refusal is shown in `problem` until a run succeeds. So are the
 * shards that an answer lacks, if `step` returns that answer.
 *
 * Returns a function that brings the next run forward. It aborts the signal given to a run that is
 * under way, whose answer would be to an old question.
 */
export function poll({ signal, problem, interval = 1000 }, step) {
  let turn;
  const hurry = () => turn.abort();
  document.addEventListener('visibilitychange', hurry, { signal });
  signal.addEventListener('abort', hurry);

  async function run() {
    while (!signal.aborted) {
      turn = new AbortController();
      try {
        if (!document.hidden) patch(problem, missingShards((await step(turn.signal)) ?? {}));
      } catch (error) {
        if (error instanceof Refusal) patch(problem, failure(error));
        else if (!(error instanceof Unreachable || turn.signal.aborted)) reportError(error);
      }
      await sleep(interval, turn.signal);
    }
  }
  run();
  return hurry;
}

/** Ends early if `signal` aborts. */
export function sleep(milliseconds, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener('abort', wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : milliseconds);
    signal.addEventListener('abort', wake);
  });
}
