// The last day: the broker's figures by the minute, and what happened.

import { get, now } from './api.js';
import { chart } from './chart.js';
import { h, patch } from './dom.js';
import { bytes, count, date, dayAndMinute, dayAndSecond, plural, rate } from './format.js';
import { badge, card, choice, foreign, heading, note, notice, outcome } from './parts.js';
import { poll } from './poll.js';
import { href, replace } from './route.js';

const HOUR = 3_600_000;
const SPANS = [['24', '24 hours'], ['6', '6 hours'], ['1', '1 hour']];
/** How many more events each press shows. */
const PAGE = 100;

/** Each kind of event's tone, and its label in the choice. */
const KINDS = {
  suspension: ['bad', 'Suspensions'],
  bridge: ['warn', 'Bridges'],
  webhook: ['warn', 'Webhooks'],
  failover: ['warn', 'Failovers'],
  reload: ['plain', 'Reloads'],
};

/** Each is a title, a format, and the labels of its figures. */
const PANELS = [
  ['Messages a second', rate, { received: 'in', sent: 'out' }],
  ['Bytes a second', bytes, { bytes_received: 'in', bytes_sent: 'out' }],
  ['Clients online', count, { online: 'most', fewest_online: 'fewest' }],
  ['Clients offline', count, { offline: 'sessions' }],
  ['Queued messages', count, { queued: 'waiting' }],
  ['Dropped a second', rate, { dropped: 'messages' }],
];

export function pastDay(params, signal) {
  const [figures, list, problem] = [h('div.stack'), h('div.stack'), outcome()];
  let room = PAGE;
  const change = (key) => ({ target }) =>
    replace('history', { ...params, [key]: target.value || null });
  const spans = choice('Time span', 'hours', SPANS, change('hours'));
  const kinds = choice('Kind of event', 'kind',
    [['', 'All'], ...Object.entries(KINDS).map(([kind, [, label]]) => [kind, label])],
    change('kind'));
  const hours = () => (SPANS.find(([it]) => it === params.hours) ?? SPANS[0])[0];
  const more = () => {
    room += PAGE;
    refresh();
  };

  const refresh = poll({ signal, problem, interval: 10_000 }, async (turn) => {
    const since = Math.round(now() - hours() * HOUR);
    const [minutes, events] =
      await Promise.all(['history', 'events'].map((path) => get(path, { since }, turn)));
    patch(figures, charts(minutes));
    const wanted = events.items.filter((it) => it.kind === (params.kind ?? it.kind));
    patch(list, happenings(wanted, room, more));
    return minutes.missing ? minutes : events;
  });

  function fill() {
    for (const it of spans.querySelectorAll('input')) it.checked = it.value === hours();
    for (const it of kinds.querySelectorAll('input')) it.checked = it.value === (params.kind ?? '');
  }
  fill();

  const about = 'Rates are each minute’s average. The broker keeps this in memory, until it stops.';
  return {
    title: 'History',
    content: [
      h('a.back', { href: href('') }, 'Overview'),
      heading('History', about, spans),
      problem,
      figures,
      h('section.card', h('header.heading', h('h2', 'Events'), kinds), list),
    ],
    update(fresh) {
      params = fresh;
      fill();
      refresh();
    },
  };
}

function charts({ step, items }) {
  if (items.length === 0) return h('section.card', note('The first minute is being measured.'));
  const to = items.at(-1).at;
  const from = Math.min(items[0].at, to - 10 * step);
  const panel = ([title, format, lines]) => {
    const series = Object.keys(lines).map((key) => items.map((it) => [it.at, it[key]]));
    const figure = ([key, label], index) => {
      const sign = key === 'fewest_online' ? -1 : 1;
      const peak = items.reduce((best, it) => (sign * it[key] >= sign * best[key] ? it : best));
      return h('p.figure',
        h('strong', format(peak[key])), ' ',
        h(`span.legend.series-${index}`, label),
        h('span.peak', peak[key] > 0 || sign < 0
          ? `${sign < 0 ? 'lowest' : 'peak'}, ${dayAndMinute(peak.at)}`
          : 'throughout'));
    };
    const most = Math.max(1, ...series.flat().map(([, value]) => value));
    const unit = format === bytes ? 1024 ** Math.floor(Math.log2(most) / 10) : 1;
    const options = { from, to, format, unit, counts: true, gap: 1.5 * step, stamp: dayAndMinute };
    return card(title,
      h('div.figures', Object.entries(lines).map(figure)),
      chart({ label: title, series, ...options }));
  };
  const partial = items.filter((it) => it.partial);
  return [
    partial.length > 0 && notice('warn',
      `The figures of ${plural(partial.length, 'minute')} may be too low, as not all of the broker `,
      `answered. The last was at ${dayAndMinute(partial.at(-1).at)}.`),
    h('div.charts.past', { key: 'charts' }, PANELS.map(panel)),
  ];
}

function happenings(events, room, more) {
  if (events.length === 0) return note('None is known in this time.');
  const item = ({ at, kind, text }) => h('li', { key: `${at} ${kind}` },
    h('time.muted', { title: date(at) }, dayAndSecond(at)),
    badge(KINDS[kind]?.[0] ?? 'plain', kind),
    foreign(text));
  return [
    h('ol.events', events.slice(0, room).map(item)),
    events.length > room && h('div.toolbar',
      note(`These are the latest ${count(room)} of ${count(events.length)}.`),
      h('button', { onclick: more }, 'Show more')),
  ];
}
