// Turning the pages of a listing whose place is the `after` in the view's address.

import { h, patch } from './dom.js';
import { go } from './route.js';

export function pager(view) {
  const node = h('div.pager');
  /** For the start of each page that was reached from another, the start of that one. */
  const earlier = new Map();

  function show(params, next) {
    const { after } = params;
    const turn = (label, isPossible, to) => {
      const onclick = () => isPossible && go(view, { ...params, after: to });
      // A button that is really disabled would lose the focus.
      return h('button', { 'aria-disabled': String(!isPossible), onclick }, label);
    };
    if (next !== null) earlier.set(String(next), after);
    const isLater = after !== undefined;
    patch(node, (isLater || next !== null) && [
      turn(!isLater || earlier.has(after) ? 'Previous' : 'First', isLater, earlier.get(after)),
      turn('Next', next !== null, next),
    ]);
  }

  return { node, show, forget: () => earlier.clear() };
}
