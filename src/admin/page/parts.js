// The small pieces that views share.

import { now, status } from './api.js';
import { h, patch } from './dom.js';
import { bytes, count, date, duration, sentence, visible } from './format.js';
import { href } from './route.js';

/** Text that a client chose, kept apart from the text round it. */
export const foreign = (text) => h('bdi', { dir: 'ltr' }, visible(text));

/** An id, a topic or a level of one. */
export const name = (text) => h('span.name', text === '' ? absent('empty') : foldable(text));

/** How many characters of a long name's start and of its end are shown in a list. */
const [HEAD, TAIL] = [32, 48];

/** Names tend to differ at their ends, so it is the middle that a list may fold away. */
function foldable(text) {
  const all = [...text];
  if (all.length <= HEAD + TAIL + 16) return foreign(text);
  const part = (from, to) => visible(all.slice(from, to).join(''));
  return h('bdi', { dir: 'ltr' }, part(0, HEAD), h('span.middle', part(HEAD, -TAIL)), part(-TAIL));
}

/** A word that stands in for a value, and cannot be taken for one. */
export const absent = (word) => h('span.absent', word);

export const deviceLink = (id) => h('a', { key: id, href: href('device', { id }) }, name(id));

export const topicLink = (topic) => h('a', { href: href('topics', { name: topic }) }, name(topic));

export const groupLink = ({ name: group, filter }) =>
  h('a', { href: href('group', { name: group, filter }) }, name(group));

export const linkButton = (label, view, params) =>
  h('a.button', { href: href(view, params) }, label);

export const badge = (tone, label) => h(`span.badge.${tone}`, label);

export const presence = (state) => h(`span.presence.${state}`, state);

export const ago = (at) =>
  h('time', { title: date(at), datetime: new Date(at).toISOString() },
    now() - at < 2000 ? 'now' : `${duration(now() - at)} ago`);

export const DROPS = {
  expired: 'Expired while waiting',
  session_ended: 'The session or queue ended first',
  too_large: 'Too large for the client',
  overflow: 'Over a queue’s cap',
  qos0: 'QoS 0, to a reader that was behind',
  will: 'Wills that found no room',
  denied: 'Denied by the ACL',
  damaged: 'Lost to damage in the store',
  suspended: 'Missed by a suspended backlog',
  undeliverable: 'Can never cross a bridge, or discarded from a webhook',
};

/** How near a session's or a group's backlog is to its share. */
export function share({ share: it, suspended }) {
  const left = it.full_at === null ? null : it.full_at - now();
  const outlook = left < 1000 ? badge('bad', 'full') : badge('warn', `full in ${duration(left)}`);
  return [
    `${bytes(it.used)} of ${bytes(it.limit)} ${it.on_disk ? 'on disk' : 'in memory'} `,
    suspended ? badge('bad', 'suspended') : left !== null && outlook,
  ];
}

/** What a session or a group has missed, by reason, and when. */
export function misses({ reasons, first, last }) {
  const counts = Object.entries(reasons).map(([why, number]) => [DROPS[why] ?? why, count(number)]);
  return facts({ ...Object.fromEntries(counts), 'The first': date(first), 'The last': date(last) });
}

export const heading = (title, about, ...actions) =>
  h('header.heading', h('div', h('h1', title), h('p.muted', about)), h('div.actions', actions));

export const card = (title, ...content) =>
  h('section.card', { key: title }, h('h2', title), content);

export const note = (...text) => h('p.muted', text);

export const notice = (tone, ...text) => h(`div.notice.${tone}`, text);

export const failure = (error) => notice('bad', foreign(sentence(error.message)));

/** Says which of a cluster's shards an answer lacks, if it lacks any. */
export function missingShards({ missing }) {
  if (!missing) return null;
  const numbers = missing.map((it) => it.shard).join(', ');
  const which = missing.length > 1 ? `Shards ${numbers} are` : `Shard ${numbers} is`;
  return notice('bad', h('strong', `${which} missing, so this is incomplete. `),
    foreign(sentence(missing[0].cause)));
}

/** A place for the result of an action, which a screen reader announces. */
export const outcome = () => h('div.outcome', { role: 'status' });

export const empty = (title, advice, example) =>
  h('div.empty', h('h2', title), note(advice), example && h('pre.command', example));

/** A command line for one of the MQTT tools, aimed at this broker. */
export function command(tool, options) {
  const host = location.hostname.replace(/^\[|\]$/g, '');
  return `culex ${tool} -h ${host} -p ${status.mqtt_port ?? 'PORT'} ${options}`;
}

/** Pairs of a label and a value. Those whose value is null are left out. */
export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => (value ?? null) !== null);
  const fact = ([label, value]) => h('div', { key: label }, h('dt', label), h('dd', value));
  return h('dl.facts', known.map(fact));
}

/** Each column is a title, a function from an item to its cell, and any classes. */
export function table(columns, items, key = () => null) {
  const row = (item) => columns.map(([, cell, classes]) => h('td', { class: classes }, cell(item)));
  const titles = columns.map(([title, , classes]) => h('th', { class: classes }, title));
  return h('table',
    h('thead', h('tr', titles)),
    h('tbody', items.map((item) => h('tr', { key: key(item) }, row(item)))));
}

export const field = (label, control) => h('label.field', h('span', label), control);

/** A field for an id or a topic, which a phone must not correct. */
export const input = (attributes) =>
  h('input', { autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false', ...attributes });

/** Calls `search` when the typing pauses. `show` takes the search that is in the address. */
export function searchBox(label, signal, search) {
  let [timer, asked] = [0, ''];
  const oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || search((asked = target.value.trim())), 150);
  };
  const node = input({ type: 'search', 'aria-label': label, placeholder: label, oninput });
  const show = (text = '') => {
    if (text !== asked) node.value = asked = text;
  };
  return { node, show };
}

/** One of a few, as radio buttons. `options` holds pairs of a value and a label. */
export function choice(label, group, options, onchange) {
  const option = ([value, text], index) =>
    h('label', h('input', { type: 'radio', name: group, value, checked: index === 0 }), text);
  return h('div.choice', { role: 'radiogroup', 'aria-label': label, onchange },
    options.map(option));
}

/** A form that stays on the page, and hands `submit` its controls. */
export function form(classes, submit, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(event.target.elements);
  };
  return h('form', { class: classes, onsubmit }, content);
}

/** After how many milliseconds the user is told that the answer is slow. */
const SLOW = 500;

/** By the place for its result: the action that was started last. */
const latest = new WeakMap();

/**
 * Runs `action`, and shows in `place` what it says. What the last one said goes at once, so that it
 * cannot be taken for this one's answer. While one is awaited, the next is turned down.
 */
export async function act(place, action) {
  const show = (...content) => {
    place.replaceChildren(...content);
    (place.querySelector('.notice') ?? place.firstChild)?.scrollIntoView({ block: 'nearest' });
  };
  const waiting = (turn, tone, text) => {
    const onclick = () => {
      turn.isAwaited = false;
      show(notice('warn', 'The broker has not answered. It may still carry that out.'));
    };
    show(notice(tone, text, ' ', h('button', { onclick }, 'Stop waiting')));
  };

  const last = latest.get(place);
  if (last?.isAwaited) {
    return waiting(last, 'warn', 'That press did nothing: the broker has yet to answer the last.');
  }
  const turn = { isAwaited: true };
  latest.set(place, turn);
  show();
  const timer = setTimeout(
    () => place.firstChild || waiting(turn, 'plain', 'Waiting for the broker…'), SLOW);
  const said = await action().catch(failure);
  clearTimeout(timer);
  turn.isAwaited = false;
  if (latest.get(place) !== turn) return;
  if (said) show(said instanceof Node ? said : notice('good', said));
  else show();
}

/** Puts a question to the broker. The answer is null if it fails, or if the view has been left. */
export async function ask(place, question) {
  let answer = null;
  await act(place, async () => {
    answer = await question();
  });
  return place.isConnected ? answer : null;
}

/** Asks before something that cannot be undone. Leaving the view answers no. */
export function confirmed(verb, question, consequence, details) {
  const answer = (value) => () => dialog.close(value);
  const dialog = h('dialog', { 'aria-labelledby': 'question', 'aria-describedby': 'consequence' },
    h('h2', { id: 'question' }, question),
    h('div', { id: 'consequence' }, note(consequence), details),
    h('div.actions',
      h('button', { autofocus: true, onclick: answer('') }, 'Cancel'),
      h('button.danger', { onclick: answer('yes') }, verb)));
  document.querySelector('main').append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === 'yes');
    };
  });
}
