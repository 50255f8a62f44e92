// The list of users.

import { get, mayChange } from './api.js';
import { h, patch } from './dom.js';
import { plural } from './format.js';
import { pager } from './pager.js';
import {
  empty, foreign, heading, linkButton, name, outcome, searchBox, table,
} from './parts.js';
import { poll } from './poll.js';
import { href, replace } from './route.js';
import { standing, userLink } from './user-parts.js';

const PAGE = 50;

const COLUMNS = [
  ['User', (it) => userLink(it.name), 'clip lead'],
  ['State', standing, 'standing'],
  ['Topics', (it) => it.filter && foreign(it.filter), 'clip roomy muted'],
  ['Description', (it) => it.description && foreign(it.description), 'clip roomy muted'],
];

export function users(params, signal) {
  const [about, buttons, list] = [h('span'), h('div.actions'), h('div.devices')];
  const [problem, pages] = [outcome(), pager('users')];
  const box = searchBox('Search names, ids and descriptions', signal, (text) => {
    pages.forget();
    replace('users', { ...params, after: null, search: text || null });
  });
  // A broker with no users only says how to get some.
  const body = h('div.stack', { hidden: true },
    h('div.toolbar', box.node, pages.node), h('section.card.flush', list));

  const refresh = poll({ signal, problem, interval: 3000 }, async (turn) => {
    const { search, group, role, after } = params;
    const query = { search, group, role, after, limit: PAGE };
    const listing = await get('users', query, turn);
    const { items, next, total } = listing;
    body.hidden = false;
    patch(about, `${plural(total, 'user')}. `, narrowing(params));
    patch(buttons,
      linkButton('Groups and roles', 'roles'),
      mayChange() && [linkButton('Import', 'import'), linkButton('Add a device', 'add')]);
    patch(list, items.length ? table(COLUMNS, items, (it) => it.name) : nobody(total));
    pages.show(params, next);
    return listing;
  });
  box.show(params.search);

  return {
    title: 'Users',
    content: [heading('Users', about, buttons), problem, body],
    update(fresh) {
      params = fresh;
      box.show(params.search);
      refresh();
    },
  };
}

function narrowing({ group, role }) {
  const [words, only] = group === undefined ? ['with the role', role] : ['in the group', group];
  return only !== undefined
    && [`These are ${words} `, name(only), '. ', h('a', { href: href('users') }, 'Show all')];
}

function nobody(total) {
  return total
    ? empty('No user matches', 'Try a shorter search.')
    : empty('No users yet', 'Each device gets a password of its own, and its own topics.');
}
