// Addresses within the page, which have the form `#/view?name=value`.

import { query } from './api.js';
import { remembered } from './memory.js';

export const href = (view, params) => `#/${view}${query(params)}`;

export function current() {
  const [, view, params] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view, params: Object.fromEntries(new URLSearchParams(params)) };
}

/** By view: the parameters that it last had. */
export const places = () => remembered('places', () => new Map());

/** The address of a view as the user left it, with its search and its page. */
export const lastHref = (view) => href(view, places().get(view));

export function go(view, params) {
  location.hash = href(view, params);
}

/** As `go`, but leaves no step for Back. */
export function replace(view, params) {
  location.replace(href(view, params));
}
