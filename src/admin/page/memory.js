// What outlasts a view, so that the user finds it again on coming back.
//
// It may hold messages and ids, so it is never stored, and it ends with the token that showed it.

const things = new Map();
let life = new AbortController();

/** The thing that is kept under `key`. `make` gets a signal that aborts when it is forgotten. */
export function remembered(key, make) {
  if (!things.has(key)) things.set(key, make(life.signal));
  return things.get(key);
}

export function forgetAll() {
  life.abort();
  life = new AbortController();
  things.clear();
}
