// The list of clients and sessions.

import { get, mayChange } from './api.js';
import { clientTable, sortMenu } from './client-table.js';
import { h, patch } from './dom.js';
import { plural } from './format.js';
import { pager } from './pager.js';
import {
  choice, command, empty, heading, linkButton, name, notice, outcome, searchBox,
} from './parts.js';
import { poll } from './poll.js';
import { href, replace } from './route.js';
import { selection } from './selection.js';

const PAGE = 50;

const STATES = [['', 'All'], ['online', 'Online'], ['offline', 'Offline'], ['gone', 'Gone']];

export function devices(params, signal) {
  const [list, pages, problem] = [h('div.devices'), pager('devices'), outcome()];
  const [about, matches, others] = [h('span'), h('span.muted.matches'), outcome()];
  const narrow = (change) => {
    pages.forget();
    replace('devices', { ...params, after: null, ...change });
  };
  const box = searchBox('Search ids, users and addresses', signal, (text) =>
    narrow({ search: text || null }));
  const states = choice('State', 'state', STATES, ({ target }) =>
    narrow({ state: target.value || null }));

  const menu = sortMenu(narrow);
  const ticked = mayChange() ? selection(() => refresh()) : null;

  const refresh = poll({ signal, problem, interval: 2000 }, async (signal) => {
    const { search, username, state, sort, reverse, after } = params;
    const query = { search, username, state, sort, reverse, after, count: true, limit: PAGE };
    const [listing, refused] = await Promise.all([
      get('clients', query, signal),
      search && get('refused', { search, limit: 1 }, signal),
    ]);
    const { items, next, total } = listing;
    const options = { order: params, reorder: narrow, picked: ticked?.picked, onpick: refresh };
    patch(list, items.length ? clientTable(items, options) : nobody(params));
    patch(matches, plural(total, 'device'));
    patch(others, refused?.total > 0 && notice('warn', 'The search also finds ',
      h('a', { href: href('refused', { search }) }, plural(refused.total, 'refused client')), '.'));
    ticked?.count(total);
    pages.show(params, next);
    return listing;
  });

  function fill() {
    box.show(params.search);
    menu.show(params);
    const { search, username, state } = params;
    ticked?.narrow({ search, username, state });
    patch(about, username === undefined
      ? 'An offline device has a session waiting for it. One that is gone has none.'
      : ['These are the clients of ', name(username), '. ',
        h('a', { href: href('devices') }, 'Show all')]);
    for (const it of states.querySelectorAll('input')) {
      it.checked = it.value === (params.state ?? '');
    }
  }
  fill();

  return {
    title: 'Devices',
    content: [
      heading('Devices', about,
        linkButton('Refused clients', 'refused'), linkButton('Shared groups', 'groups')),
      h('div.toolbar', box.node, states, menu.node, matches, pages.node),
      problem,
      others,
      ticked?.result,
      h('section.card.flush', ticked?.bar, list),
    ],
    update(fresh) {
      params = fresh;
      fill();
      refresh();
    },
  };
}

function nobody({ search, username, state, after }) {
  return search || username || state || after
    ? empty('No device matches', 'Try a shorter search, or all states.')
    : empty('No devices yet', 'Each client appears here as it connects. Try one:',
      command('sub', "-i my-device -t '#'"));
}
