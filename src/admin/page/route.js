// Addresses within the page, which have the form `#/view?name=value`.

import { query } from './api.js';

export const href = (view, params) => `#/${view}${query(params)}`;

export function current() {
  const [, view, params] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view, params: Object.fromEntries(new URLSearchParams(params)) };
}

export function go(view, params) {
  location.hash = href(view, params);
}

/** As `go`, but leaves no step for Back. */
export function replace(view, params) {
  location.replace(href(view, params));
}
