// The clients that are ticked in a list, and what can be done to them all at once.

import { send } from './api.js';
import { h, patch } from './dom.js';
import { disconnect, dropSessions } from './ending.js';
import { count } from './format.js';
import { act, missingShards, outcome } from './parts.js';

/** The most ids that the broker takes in one request, and that it lists in one. */
const [MOST, PAGE] = [10_000, 1000];

/** `refresh` asks for the list to be read and drawn again. */
export function selection(refresh) {
  const [bar, result] = [h('div.toolbar.selection'), outcome()];
  const picked = new Set();
  let [narrowing, total] = [{}, 0];

  const run = (action) => async () => {
    if (picked.size === 0) return;
    const answer = await action([...picked], result);
    for (const { id, error } of answer?.items ?? []) if (error === null) picked.delete(id);
    refresh();
  };

  const pickAll = () => act(result, async () => {
    const [asked, ids] = [narrowing, []];
    let listing = { next: undefined };
    while (listing.next !== null && !listing.missing && ids.length < MOST) {
      const params = { ...asked, after: listing.next, limit: PAGE };
      listing = await send('GET', 'clients', { params });
      ids.push(...listing.items.map((it) => it.id));
    }
    if (listing.missing) return missingShards(listing);
    if (asked !== narrowing) return null;
    picked.clear();
    for (const id of ids.slice(0, MOST)) picked.add(id);
    refresh();
    return null;
  });

  const pickNone = () => {
    picked.clear();
    refresh();
  };

  function draw() {
    const idle = { 'aria-disabled': String(picked.size === 0) };
    const isAll = picked.size >= Math.min(total, MOST);
    const all = total > MOST ? `Select the first ${count(MOST)}` : `Select all ${count(total)}`;
    bar.hidden = total === 0 && picked.size === 0;
    patch(bar,
      h('span.muted', `${count(picked.size)} selected`),
      h('button.quiet', { onclick: isAll ? pickNone : pickAll }, isAll ? 'Select none' : all),
      h('div.actions.last',
        h('button', { ...idle, onclick: run(disconnect) }, 'Disconnect'),
        h('button.danger', { ...idle, onclick: run(dropSessions) }, 'Drop sessions')));
  }
  draw();

  return {
    bar,
    result,
    picked,
    draw,
    /** Takes the list's search. A new one ends the selection, part of which it might hide. */
    narrow(fresh) {
      if (JSON.stringify(fresh) === JSON.stringify(narrowing)) return;
      narrowing = fresh;
      picked.clear();
      draw();
    },
    count(matches) {
      total = matches;
      draw();
    },
  };
}
