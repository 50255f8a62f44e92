// The list of shared groups.

import { get } from './api.js';
import { h, patch } from './dom.js';
import { bytes, count } from './format.js';
import { pager } from './pager.js';
import {
  ago, badge, command, empty, groupLink, heading, name, outcome, table,
} from './parts.js';
import { poll } from './poll.js';
import { lastHref } from './route.js';

const PAGE = 50;

const COLUMNS = [
  ['Group', (it) => [groupLink(it), ' ', it.suspended && badge('bad', 'suspended')], 'clip lead'],
  ['Filter', (it) => name(it.filter), 'clip'],
  ['Online', (it) => `${count(it.online)} of ${count(it.members)}`, 'number'],
  ['Queued', (it) => h(it.queued ? 'strong' : 'span.muted', count(it.queued)), 'number'],
  ['Size', (it) => it.queued > 0 && bytes(it.queued_bytes), 'number roomy'],
  ['Oldest', (it) => it.waiting_since && ago(it.waiting_since), 'number when roomy'],
];

export function groups(params, signal) {
  const [list, pages, problem] = [h('div.devices'), pager('groups'), outcome()];

  const refresh = poll({ signal, problem, interval: 2000 }, async (turn) => {
    const listing = await get('groups', { after: params.after, limit: PAGE }, turn);
    const { items, next } = listing;
    patch(list, items.length
      ? table(COLUMNS, items, (it) => `${it.name}/${it.filter}`)
      : empty('No shared group is here', 'One begins with its first member. Try:',
        command('sub', "-t '$share/workers/jobs/#'")));
    pages.show(params, next);
    return listing;
  });

  return {
    title: 'Shared groups',
    content: [
      h('a.back', { href: lastHref('devices') }, 'All devices'),
      heading('Shared groups', 'Each message for a group goes to one of its members.', pages.node),
      problem,
      h('section.card.flush', list),
    ],
    update(fresh) {
      params = fresh;
      refresh();
    },
  };
}
