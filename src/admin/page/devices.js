// The list of clients and sessions.

import { get } from './api.js';
import { h, patch } from './dom.js';
import { count } from './format.js';
import { pager } from './pager.js';
import {
  ago, choice, command, deviceLink, empty, foreign, heading, outcome, presence, searchBox, table,
} from './parts.js';
import { poll } from './poll.js';
import { replace } from './route.js';

const PAGE = 50;

const STATES = [['', 'All'], ['online', 'Online'], ['offline', 'Offline'], ['gone', 'Gone']];

const COLUMNS = [
  ['Client id', (it) => deviceLink(it.id), 'clip lead'],
  ['State', (it) => presence(it.state), 'state'],
  ['User', (it) => it.username && foreign(it.username), 'clip roomy'],
  ['Address', (it) => it.address && foreign(it.address), 'clip roomy muted'],
  ['MQTT', (it) => it.version, 'number roomy muted'],
  ['Filters', (it) => count(it.subscriptions), 'number roomy'],
  ['Queued', (it) => h(it.queued ? 'strong' : 'span.muted', count(it.queued)), 'number'],
  ['Missed', (it) => it.missed && h('strong', count(it.missed.messages)), 'number roomy'],
  ['Last seen', (it) => ago(it.last_seen), 'number when roomy muted'],
];

export function devices(params, signal) {
  const [list, pages, problem] = [h('div.devices'), pager('devices'), outcome()];
  const narrow = (change) => {
    pages.forget();
    replace('devices', { ...params, after: null, ...change });
  };
  const box = searchBox('Search ids, users and addresses', signal, (text) =>
    narrow({ search: text || null }));
  const states = choice('State', 'state', STATES, ({ target }) =>
    narrow({ state: target.value || null }));

  const refresh = poll({ signal, problem, interval: 2000 }, async (signal) => {
    const { search, state, after } = params;
    const listing = await get('clients', { search, state, after, limit: PAGE }, signal);
    const { items, next } = listing;
    patch(list, items.length ? table(COLUMNS, items, (it) => it.id) : nobody(params));
    pages.show(params, next);
    return listing;
  });

  function fill() {
    box.show(params.search);
    for (const it of states.querySelectorAll('input')) {
      it.checked = it.value === (params.state ?? '');
    }
  }
  fill();

  const about = 'An offline device has a session waiting for it. One that is gone has none.';
  return {
    title: 'Devices',
    content: [
      heading('Devices', about),
      h('div.toolbar', box.node, states, pages.node),
      problem,
      h('section.card.flush', list),
    ],
    update(fresh) {
      params = fresh;
      fill();
      refresh();
    },
  };
}

function nobody({ search, state, after }) {
  return search || state || after
    ? empty('No device matches', 'Try a shorter search, or all states.')
    : empty('No devices yet', 'Each client appears here as it connects. Try one:',
      command('sub', "-i my-device -t '#'"));
}
