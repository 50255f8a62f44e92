// The broker at a glance.

import { get, mayChange, refreshStatus, scope, send } from './api.js';
import { chart } from './chart.js';
import { h, patch } from './dom.js';
import { dropBacklog } from './ending.js';
import { bytes, count, date, duration, plural, rate } from './format.js';
import {
  DROPS, act, ago, badge, card, command, deviceLink, empty, facts, foreign, groupLink, heading,
  linkButton, misses, name, note, notice, outcome, share, table,
} from './parts.js';
import { poll } from './poll.js';
import { href } from './route.js';
import { webhooks } from './webhook.js';

/** A chart spans from the first to the second of these, in milliseconds, as its history grows. */
const [SHORTEST, LONGEST] = [30_000, 300_000];
/** Readings further apart than this have a time between them when nobody was looking. */
const GAP = 5000;
/** How many shared groups are shown. */
const GROUPS = 20;

const STORES = {
  none: ['plain', 'memory only'],
  ok: ['good', 'on disk'],
  scarce: ['warn', 'little disk space'],
  full: ['bad', 'disk full'],
  failing: ['bad', 'failing'],
};

/** The warnings that mean that messages are being lost or held up. */
const GRAVE = ['missing', 'store', 'damage', 'suspended'];

const CERTIFICATES = { certificate: 'certificate', chain: 'chain', ca: 'CA', crl: 'revocation list' };

/** Oldest first. They outlast the view, so that the charts are still there on coming back. */
let readings = [];

export function overview(_, signal) {
  const [about, body, result, problem] = [h('span'), h('div.stack'), outcome(), outcome()];
  const reload = () => act(result, async () => {
    const { needs_restart: left } = await send('POST', 'reload');
    if (left.length === 0) return 'The configuration is reloaded.';
    return notice('warn', 'The configuration is reloaded only in part. ', left.join(' '));
  });

  poll({ signal, problem }, async (signal) => {
    const [status, shared] =
      await Promise.all([refreshStatus(signal), get('groups', { limit: GROUPS }, signal)]);
    record(status);
    const uptime = duration(status.now - status.started_at);
    patch(about, `Version ${status.version}, up for ${uptime}`,
      status.node !== undefined && [' on ', foreign(status.node), '. The figures are the cluster’s.']);
    patch(body,
      status.warnings.length > 0 && warnings(status),
      status.totals.logins + status.offline === 0 && h('section.card', { key: 'empty' },
        empty('No client has connected yet', 'Point a device at this broker, or try it with:',
          command('pub', '-t hello -m world'))),
      h('div.charts', { key: 'charts' }, charts(status)),
      h('div.cards', { key: 'cards' },
        [summary, budgets, backlogs, drops, bridges, webhooks, certificates]
          .map((part) => part(status)),
        groups(shared, (group) => dropBacklog(group, result))));
  });

  const button = scope.may_reload && h('button', { onclick: reload }, 'Reload configuration');
  const content = [
    heading('Overview', about, linkButton('Last 24 hours', 'history'), button), result, problem, body,
  ];
  return { title: 'Overview', content };
}

function record({ now, started_at, totals, online, offline, queued, shards = [] }) {
  readings = readings.filter((it) => it.started_at === started_at && it.now > now - LONGEST);
  const last = readings.at(-1);
  // A rate over a moment would be mostly noise.
  if (last && now - last.now < 500) return;
  const counted = shards.map((it) => it.shard).join();
  const reading = { now, started_at, totals, online, offline, queued, counted };
  // A cluster's totals jump when a shard is missing or returns, and fall when one moves.
  if (last && now - last.now <= GAP && counted === last.counted) {
    for (const [key, total] of Object.entries(totals)) {
      const rise = total - last.totals[key];
      if (rise >= 0) reading[key] = (1000 * rise) / (now - last.now);
    }
  }
  readings.push(reading);
}

function charts({ now }) {
  const from = Math.min(readings[0].now, now - SHORTEST);
  const panel = (title, format, lines) => {
    const series = Object.keys(lines).map((key) =>
      readings.filter((it) => key in it).map((it) => [it.now, it[key]]));
    const figures = Object.entries(lines).map(([key, label], index) => {
      const value = readings.at(-1)[key];
      return h('p.figure',
        h('strong', value === undefined ? '–' : format(value)), ' ',
        h(`span.legend.series-${index}`, label));
    });
    const peak = Math.max(1, ...series.flat().map(([, value]) => value));
    const unit = format === bytes ? 1024 ** Math.floor(Math.log2(peak) / 10) : 1;
    return card(title,
      h('div.figures', figures),
      chart({ label: title, series, from, to: now, format, unit, counts: true, gap: GAP }));
  };
  return [
    panel('Messages a second', rate, { received: 'in', sent: 'out' }),
    panel('Bytes a second', bytes, { bytes_received: 'in', bytes_sent: 'out' }),
    panel('Clients', count, { online: 'online', offline: 'offline' }),
    panel('Queued messages', count, { queued: 'waiting' }),
  ];
}

function warnings({ warnings }) {
  const item = ({ kind, text, client, group, host }) =>
    h(`li.notice.${GRAVE.includes(kind) ? 'bad' : 'warn'}`, { key: `${kind} ${client}` },
      foreign(text),
      client !== null && h('a', { href: href('device', { id: client }) }, 'See the device'),
      group && h('a', { href: href('group', group) }, 'See the group'),
      kind === 'logins' && h('a', { href: href('refused', { search: host }) }, 'See who was refused'));
  return h('ul.warnings', { 'aria-label': 'Warnings' }, warnings.map(item));
}

function summary(status) {
  const { store, disk, subscriptions, retained, waiting_since, held_publishers, totals } = status;
  return card('Broker', facts({
    'Store': badge(...STORES[store]),
    'Its size': disk && `${bytes(disk.size)}, with ${bytes(disk.spare)} to spare`,
    'Oldest queued message': waiting_since && ago(waiting_since),
    'Backlogs past half their share': status.large_backlogs ? count(status.large_backlogs) : null,
    'Suspended backlogs': status.suspended_backlogs ? count(status.suspended_backlogs) : null,
    'Subscriptions': count(subscriptions),
    'Retained messages': count(retained),
    'Messages in, out': `${count(totals.received)} / ${count(totals.sent)}`,
    'Logins, refused': `${count(totals.logins)} / ${count(totals.refused_logins)}`,
    'Refused clients': status.refused_clients
      ? h('a', { href: href('refused') }, count(status.refused_clients))
      : null,
    'Failed TLS handshakes': totals.failed_handshakes ? count(totals.failed_handshakes) : null,
    'Publishers held back': held_publishers ? count(held_publishers) : null,
  }));
}

function budgets({ budgets }) {
  const budget = ({ name, used, limit }) => h('label.budget',
    h('code', name),
    h('span.muted', `${bytes(used)} of ${bytes(limit)}`),
    h('meter', { value: used, max: limit, high: 0.75 * limit, optimum: 0 }));
  return card('Memory budgets', budgets.map(budget));
}

function backlogs({ strained, largest }) {
  const isStrained = (it) => it.suspended || it.share.is_large;
  const backlogs = [...strained, ...largest.filter((it) => !isStrained(it))]
    .sort((one, other) => other.bytes - one.bytes);
  const isForShard = (it) => it.to_shard !== undefined;
  const group = (it) => [
    groupLink(it), ' ', badge('plain', 'group'), it.shard !== undefined && ` on shard ${it.shard}`,
  ];
  const recipient = (it) => {
    if (isForShard(it)) return `Shard ${it.to_shard}, from shard ${it.shard}`;
    return it.is_group ? group(it) : deviceLink(it.name);
  };
  const holder = (it) => [
    recipient(it),
    h('p.muted.small', it.online ? 'online' : 'offline', ', oldest from ', ago(it.waiting_since),
      it.missed && `, ${count(it.missed.messages)} missed`),
    isStrained(it) && h('p.small', share(it)),
  ];
  const columns = [
    ['For', holder],
    ['Messages', (it) => (isForShard(it) ? plural(it.messages, 'block') : count(it.messages)), 'number'],
    ['Size', (it) => bytes(it.bytes), 'number'],
  ];
  const key = (it) => `${it.shard} ${it.to_shard} ${it.name} ${it.filter}`;
  const all = h('a', { href: href('devices', { sort: 'queued_bytes' }) }, 'All devices, by size');
  return card('Largest backlogs', backlogs.length
    ? [table(columns, backlogs, key), h('p.small', all)]
    : note('No message is waiting for anyone.'));
}

function groups({ items, next }, dropBacklog) {
  const group = (it) => h('li', { key: `${it.name}/${it.filter}` },
    groupLink(it), ' on ', name(it.filter),
    h('p.muted.small', `${count(it.online)} of ${plural(it.members, 'member')} online, `,
      `${plural(it.queued, 'message')} waiting`),
    it.queued > 0 && h('p.small', share(it)),
    it.missed && misses(it.missed),
    it.queued > 0 && mayChange()
      && h('button.danger', { onclick: () => dropBacklog(it) }, 'Drop backlog'));
  return items.length > 0 && card('Shared groups',
    h('ul.stack', items.map(group)),
    next !== null && note(h('a', { href: href('groups') }, 'All shared groups')));
}

function drops({ dropped, totals }) {
  const reasons = Object.entries(dropped).map(([why, number]) => [DROPS[why] ?? why, number]);
  const counted = [...reasons, ['Publishes refused', totals.refused]].filter(([, it]) => it > 0);
  return card('Not delivered', counted.length
    ? facts(Object.fromEntries(counted.map(([why, number]) => [why, count(number)])))
    : note('No message has been dropped or refused since the start.'));
}

function bridges({ bridges }) {
  const bridge = (it) => h('li', { key: it.name },
    h('a', { href: href('device', { id: it.client }) }, name(it.name)), ' ',
    it.connected ? badge('good', 'connected') : badge('bad', it.configured ? 'down' : 'not configured'),
    h('p.muted.small', foreign(it.address || it.client), `, ${plural(it.queued, 'message')} waiting`),
    it.error && h('p.small', foreign(it.error)));
  return card('Bridges', bridges.length
    ? h('ul.stack', bridges.map(bridge))
    : note('There are none. A ', h('code', 'connection'), ' in the configuration makes one.'));
}

function certificates({ certificates, now }) {
  const what = (it) => [
    name(it.subject),
    h('p.muted.small', `${CERTIFICATES[it.kind]}, for `, foreign(it.used_by),
      it.node && [' of ', foreign(it.node)]),
  ];
  const left = ({ expires_at: at }) => h('time', { title: date(at) },
    at > now ? `in ${duration(at - now)}` : badge('bad', 'expired'));
  const columns = [['Subject', what], ['Expires', left, 'number']];
  return certificates.length > 0 && card('Certificates',
    table(columns, certificates, (it) => `${it.node} ${it.used_by} ${it.kind} ${it.subject}`));
}
