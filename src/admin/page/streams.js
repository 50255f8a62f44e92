// Sharing the browser's connections to the broker among its tabs.
//
// A browser opens six to one address, for all tabs together, and a stream holds one for as long as
// it runs. With six streams, no tab could even load the page. So the oldest gives way.

export const MAX_STREAMS = 4;

/** Counts a stream in until `signal` aborts. Calls `giveWay` when too many newer ones run. */
export function claimStream(signal, giveWay) {
  const channel = new BroadcastChannel('culex-streams');
  // The fraction orders two streams that start in the same millisecond.
  const since = Date.now() + Math.random();
  // Each start has all the streams counted afresh, since a tab that crashes says nothing.
  const newer = new Map();

  channel.onmessage = ({ data: { round, since: other } }) => {
    if (round === other) channel.postMessage({ round, since });
    if (other < since) return;
    newer.set(round, (newer.get(round) ?? 0) + 1);
    if (newer.get(round) >= MAX_STREAMS) giveWay();
  };
  channel.postMessage({ round: since, since });
  signal.addEventListener('abort', () => channel.close());
}
