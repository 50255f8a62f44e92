// The clients that were not let in, each with its cause.

import { get } from './api.js';
import { h, patch } from './dom.js';
import { count, plural, sentence } from './format.js';
import { pager } from './pager.js';
import {
  absent, ago, badge, deviceLink, empty, foreign, heading, name, note, notice, outcome, searchBox,
} from './parts.js';
import { poll } from './poll.js';
import { lastHref, replace } from './route.js';

const PAGE = 50;

const CAUSES = {
  wrong_password: 'wrong password',
  unknown_user: 'unknown user',
  no_credentials: 'no credentials',
  disabled: 'user disabled',
  certificate: 'certificate',
  tls: 'TLS',
  token: 'token',
  service: 'login service',
  id_taken: 'id taken',
  client_id: 'client id',
};

export function refused(params, signal) {
  const [matches, list, gaps] = [h('span.muted.matches'), h('section.card'), h('div.stack')];
  const [pages, problem] = [pager('refused'), outcome()];
  const box = searchBox('Search ids, users and addresses', signal, (text) => {
    pages.forget();
    replace('refused', { search: text || null });
  });

  const refresh = poll({ signal, problem, interval: 2000 }, async (turn) => {
    const { search, after } = params;
    const listing = await get('refused', { search, after, limit: PAGE }, turn);
    const { items, next, total, forgotten, missing_nodes: unheard = [] } = listing;
    patch(matches, plural(total, 'client'));
    patch(gaps, unheard.map(({ node, cause }) => notice('bad',
      'Failed handshakes on ', foreign(node), ' are missing. ', foreign(sentence(cause)))));
    patch(list,
      items.length ? h('ul.entries.refused', items.map((it) => refusal(it, true))) : nobody(params),
      forgotten > 0 && note(`${count(forgotten)} more had to make room for these.`));
    pages.show(params, next);
    return listing;
  });
  box.show(params.search);

  return {
    title: 'Refused clients',
    content: [
      h('a.back', { href: lastHref('devices') }, 'All devices'),
      heading('Refused clients', 'The latest attempt is first. Ids and names are only claimed.'),
      h('div.toolbar', box.node, matches, pages.node),
      problem,
      gaps,
      list,
    ],
    update(fresh) {
      params = fresh;
      box.show(params.search);
      refresh();
    },
  };
}

/** One entry. It starts with its client id if `isNamed`. */
export function refusal(entry, isNamed) {
  const { client, username, host, address, port, cause, reason, attempts, admitted_at } = entry;
  // The broker cuts a long id, and what is left would lead to no device.
  const who = () => (client.endsWith('…') ? name(client) : deviceLink(client));
  return h('li', { key: JSON.stringify([client, username, host]) }, h('div',
    h('div.chips',
      isNamed && h('strong', client === null ? absent('no client id') : who()),
      badge(admitted_at === null ? 'bad' : 'plain', CAUSES[cause] ?? cause),
      admitted_at !== null && badge('good', 'let in since')),
    h('p', foreign(sentence(reason))),
    h('p.muted.small',
      ago(entry.last_at), ', from ', foreign(address), port > 0 && ` to port ${port}`,
      username !== null && [', as ', name(username)], `. ${plural(attempts, 'attempt')}`,
      attempts > 1 && [', the first ', ago(entry.first_at)], '.')));
}

function nobody({ search, after }) {
  return search || after
    ? empty('No refused client matches', 'Try a shorter search.')
    : empty('No refusal is known', 'A client appears here when it is not let in, with the cause.');
}
