// Webhooks: the overview's card, and one webhook with the messages that it has set aside.

import { get, mayChange, now, send } from './api.js';
import { h, patch } from './dom.js';
import { count, date, duration, plural } from './format.js';
import {
  act, ago, badge, card, confirmed, deviceLink, empty, facts, foreign, heading, name, note, notice,
  outcome,
} from './parts.js';
import { glimpse, whole } from './payload.js';
import { poll } from './poll.js';
import { href } from './route.js';

const PAGE = 100;

function state({ configured, error, suspended }) {
  if (!configured) return badge('bad', 'not configured');
  return [
    error ? badge('bad', 'failing') : badge('good', 'working'),
    suspended && [' ', badge('bad', 'suspended')],
  ];
}

/** The overview's card, which a broker with no webhook goes without. */
export function webhooks({ webhooks: all }) {
  const item = (it) => h('li', { key: it.name },
    h('a', { href: href('webhook', { name: it.name }) }, name(it.name)), ' ', state(it),
    h('p.muted.small', foreign(it.url || it.client), `, ${plural(it.queued, 'message')} waiting`,
      it.rejected > 0 && `, ${count(it.rejected)} set aside`));
  return all.length > 0 && card('Webhooks', h('ul.stack', all.map(item)));
}

export function webhook({ name: webhookName = '' }, signal) {
  const [about, buttons, summary, aside] = [h('span'), h('div.actions'), h('div.cards'), h('div')];
  const [result, problem] = [outcome(), outcome()];
  /** The ids of the messages whose whole payload is shown. */
  const unfolded = new Set();

  const refresh = poll({ signal, problem, interval: 2000 }, async (turn) => {
    const listing = await get('webhooks', {}, turn);
    const found = listing.items.find((it) => it.name === webhookName);
    const rejected = found?.configured && found.rejected > 0
      && await get('webhook/rejected', { name: webhookName, limit: PAGE }, turn);
    patch(about, found?.configured && ['A webhook to ', foreign(found.url)]);
    patch(buttons, found?.error && mayChange() && [
      h('button', { onclick: retry }, 'Try now'),
      found.next_topic !== null && h('button', { onclick: skip }, 'Set the next one aside'),
    ]);
    patch(summary, found ? cards(found) : h('section.card',
      empty('No webhook has this name', 'A webhook block in the configuration makes one.')));
    patch(aside, rejected && setAside(rejected));
    return listing;
  });

  const call = (method, path, id, say) => act(result, async () =>
    say(await send(method, `webhook/${path}`, { params: { name: webhookName, id } }))).then(refresh);
  const retry = () => call('POST', 'retry', null, () => 'It does not wait any longer.');
  const skip = () => call('POST', 'skip', null, ({ dropped }) =>
    `The message is ${dropped ? 'dropped, with no room to set it aside' : 'set aside'}.`);
  const resend = (id) => call('POST', 'resend', id,
    ({ resending }) => `Sending ${plural(resending, 'message')} again.`);
  async function discard(id, what) {
    const effect = id === null
      ? 'The service will never get those, or any that are set aside meanwhile.'
      : 'The service will never get that.';
    if (!await confirmed('Discard', `Discard ${what}?`, effect)) return;
    call('DELETE', 'rejected', id, ({ discarded }) => `Discarded ${plural(discarded, 'message')}.`);
  }

  function payload({ id, payload: given }) {
    const onclick = () => {
      unfolded.add(id);
      refresh();
    };
    return unfolded.has(id)
      ? whole(given)
      : [glimpse(given), ' ', given.size > 40 && h('button.quiet', { onclick }, 'Show')];
  }

  function setAside({ items, total }) {
    const item = (it) => h('li.card', { key: it.id },
      h('div.toolbar', h('p', h('strong', name(it.topic)), ' ', h('span.muted', date(it.at))),
        mayChange() && h('div.actions.last',
          h('button', { onclick: () => resend(it.id) }, 'Resend'),
          h('button.danger', { onclick: () => discard(it.id, 'this message') }, 'Discard'))),
      notice('warn', foreign(it.reason)),
      h('div', payload(it)));
    return h('div.stack',
      h('div.toolbar', h('h2', 'Set aside'), mayChange() && h('div.actions.last',
        h('button', { onclick: () => resend(null) }, 'Resend all'),
        h('button.danger', { onclick: () => discard(null, `all ${plural(total, 'message')}`) },
          'Discard all'))),
      total > items.length && note(`These are the oldest ${items.length} of ${count(total)}.`),
      h('ul.stack.set-aside', items.map(item)));
  }

  return {
    title: webhookName.slice(0, 80),
    content: [
      h('a.back', { href: href('') }, 'Overview'),
      heading(name(webhookName), about, buttons),
      result, problem, summary, aside,
    ],
  };
}

function cards(it) {
  const wait = it.retry_at === null ? null : it.retry_at - now();
  return [
    card('Service', facts({
      'State': state(it),
      'Cause': it.error && foreign(it.error),
      'Failing since': it.failing_since && ago(it.failing_since),
      'Next attempt': wait === null ? null : wait < 1000 ? 'now' : `in ${duration(wait)}`,
      'Next message': it.next_topic && name(it.next_topic),
      'Delivered': count(it.delivered),
      'Failed requests': count(it.failed_requests),
    })),
    card('Messages', facts({
      'Waiting': count(it.queued),
      'Set aside': count(it.rejected),
      'Being sent again': it.resending ? count(it.resending) : null,
      'Missed': count(it.missed),
      'Its session': deviceLink(it.client),
    })),
  ];
}
