// All that is known of one client, and what can be done to it.

import { find, get, mayChange } from './api.js';
import { h, patch } from './dom.js';
import { disconnect, dropSessions } from './ending.js';
import { bytes, count, duration, plural, sentence, visible } from './format.js';
import {
  ago, badge, card, empty, facts, foreign, heading, linkButton, misses, name,
  note, outcome, presence, share, table, topicLink,
} from './parts.js';
import { whole } from './payload.js';
import { poll } from './poll.js';
import { refusal } from './refused.js';
import { href, lastHref } from './route.js';

const NEVER = 0xffff_ffff;
const REFUSALS = 10;

export function device({ id = '' }, signal) {
  const [state, buttons, body] = [h('span'), h('div.actions'), h('div')];
  const [result, problem] = [outcome(), outcome()];
  /** Where each page of subscriptions after the first starts, up to the one that is shown. */
  const pages = [];

  const end = (action) => () => action([id], result).then(refresh);

  const turn = (next) => () => {
    if (next === undefined) pages.pop();
    else if (next !== pages.at(-1)) pages.push(next);
    refresh();
  };

  const refresh = poll({ signal, problem }, async (signal) => {
    const [client, refused] = await Promise.all([
      find('client', { id, after: pages.at(-1) }, signal),
      get('refused', { client: id, limit: REFUSALS }, signal),
    ]);
    const isKeptOut = client?.state !== 'online' && refused.items[0]?.admitted_at === null;
    const button = (tag, label, isPossible, action) => h(tag,
      { 'aria-disabled': String(!isPossible), onclick: isPossible ? action : null }, label);
    patch(state, client && presence(client.state), ' ', isKeptOut && badge('bad', 'refused'));
    patch(buttons,
      linkButton('Trace', 'trace', { client: id }),
      mayChange() && [
        button('button', 'Disconnect', client?.state === 'online', end(disconnect)),
        button('button.danger', 'Drop session', client && client.state !== 'gone', end(dropSessions)),
      ]);
    if (!client) {
      if (refused.total > 0) return patch(body, refusals(refused));
      const advice = 'It will appear here when it connects. A trace shows why it cannot.';
      return patch(body, h('section.card', empty('No client has this id', advice)));
    }
    const { next } = client.filters;
    const pager = (pages.length > 0 || next !== null) && h('div.pager',
      button('button', 'Previous', pages.length > 0, turn()),
      button('button', 'Next', next !== null, turn(next)));
    patch(body, h('div.cards',
      isKeptOut && refusals(refused),
      [connection, session, missed, departure].map((part) => part(client)),
      subscriptions(client, pager),
      will(client),
      !isKeptOut && refusals(refused)));
    return client;
  });

  const back = h('a.back', { href: lastHref('devices') }, 'All devices');
  const content = [back, heading(name(id), state, buttons), result, problem, body];
  return { title: visible(id.slice(0, 80)), content };
}

function connection({ address, username, version, port, connected_at, last_seen, keep_alive }) {
  return card('Connection', facts({
    'Address': address && foreign(address),
    'User': username === null ? h('span.muted', 'anonymous') : name(username),
    'Protocol': version && (version === 'STOMP' ? version : `MQTT ${version}`),
    'Listener’s port': port || null,
    'Connected': connected_at && ago(connected_at),
    'Last seen': ago(last_seen),
    'Keep alive': keep_alive === 0 ? 'off' : keep_alive && `${count(keep_alive)} s`,
  }));
}

function session(client) {
  const { state, queued, queued_bytes, in_flight, held, session_expiry: expiry } = client;
  if (state === 'gone') return card('Session', note('It has ended, so nothing is kept for it.'));
  const ends = { 0: 'with the connection', [NEVER]: 'never' }[expiry];
  return card('Session', facts({
    'Shard': client.shard,
    'Backlog': `${plural(queued, 'message')}, ${bytes(queued_bytes)}`,
    'The oldest': client.waiting_since && ago(client.waiting_since),
    'Its share': client.share?.used || client.suspended ? share(client) : null,
    'Sent, not acknowledged': count(in_flight),
    'Its publishes held back': count(held),
    'Expires': ends ?? (expiry && `after ${duration(1000 * expiry)} offline`),
  }));
}

function missed({ missed }) {
  return missed && card('Missed messages', misses(missed));
}

function departure({ last_disconnect: last, disconnects, takeovers }) {
  if (!last) return card('Last disconnect', note('None is known since the broker started.'));
  return card('Last disconnect',
    h('p.reason', foreign(sentence(last.reason))),
    facts({
      'When': ago(last.at),
      'From': foreign(last.address),
      'Disconnects in all': count(disconnects),
      'Takeovers': takeovers ? count(takeovers) : null,
    }));
}

function subscriptions({ filters }, pager) {
  const filter = ({ filter, group }) => [
    name(filter),
    group && [' ', h('a', { href: groupHref(filter) }, 'See the group')],
    group && h('p.muted.small', `Its group has ${plural(group.queued, 'message')} waiting`,
      group.missed && `, and has missed ${count(group.missed.messages)}`, ' ',
      group.suspended && badge('bad', 'suspended')),
  ];
  const columns = [['Filter', filter], ['QoS', (it) => it.qos, 'number']];
  const none = note('It has none, so it receives no messages.');
  return card('Subscriptions',
    pager,
    filters.items.length ? table(columns, filters.items, (it) => it.filter) : none);
}

/** The page of the group that a filter of the form `$share/name/filter` joins. */
function groupHref(shared) {
  const [, group, ...levels] = shared.split('/');
  return href('group', { name: group, filter: levels.join('/') });
}

function will({ will }) {
  if (!will) return card('Will', note('No message is set for when its connection is lost.'));
  return card('Will',
    facts({ Topic: topicLink(will.topic), QoS: will.qos, Retained: will.retain ? 'yes' : 'no' }),
    whole(will.payload));
}

function refusals({ items, total }) {
  return card('Refused logins',
    items.length
      ? h('ul.entries.refused', items.map((it) => refusal(it, false)))
      : note('None is known under this id.'),
    total > items.length && note(`These are the latest of ${count(total)}.`));
}
