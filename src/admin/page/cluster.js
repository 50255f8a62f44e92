// A cluster's nodes and shards.

import { get, refreshStatus } from './api.js';
import { h, patch } from './dom.js';
import { bytes, count, plural } from './format.js';
import { absent, badge, card, facts, foreign, heading, note, outcome, table } from './parts.js';
import { poll } from './poll.js';

const TONES = { running: 'good', draining: 'warn', stopping: 'warn', halted: 'bad', silent: 'bad' };

export function cluster(_, signal) {
  const [about, body, problem] = [h('span'), h('div.stack'), outcome()];

  poll({ signal, problem }, async (signal) => {
    const [status, { nodes, shards, engine, warnings }] =
      await Promise.all([refreshStatus(signal), get('cluster', {}, signal)]);
    const loads = new Map(status.shards.map((it) => [it.shard, it]));
    patch(about, `${plural(shards.length, 'shard')} on ${plural(nodes.length, 'node')}, `,
      'as seen from ', foreign(status.node));
    patch(body,
      warnings.length > 0 && h('ul.warnings', { 'aria-label': 'Warnings' },
        warnings.map((text) => h('li.notice.warn', foreign(text)))),
      h('div.cards.nodes', { key: 'nodes' }, nodes.map((it) => node(it, loads))),
      card('Shards', h('div.shards', table(columns(loads), shards, (it) => it.shard))),
      streams(engine));
    return status;
  });

  return { title: 'Cluster', content: [heading('Cluster', about), problem, body] };
}

function node({ address, version, state, ready, owns, follows, lag }, loads) {
  const list = (shards) => shards.join(', ') || absent('none');
  const online = owns.reduce((sum, shard) => sum + (loads.get(shard)?.online ?? 0), 0);
  const isHeard = state !== 'silent';
  return h('section.card', { key: address },
    h('h2', foreign(address), ' ', badge(TONES[state] ?? 'plain', state)),
    facts({
      'Takes clients': ready ? 'yes' : 'no',
      'Owns shards': list(owns),
      'Follows shards': list(follows),
      'Their clients online': owns.every((it) => loads.has(it)) ? count(online) : absent('unknown'),
      'Entries behind': isHeard ? count(lag) : absent('unknown'),
      'Version': foreign(version),
    }));
}

function columns(loads) {
  const figure = (key) => ({ shard }) => (loads.has(shard) ? count(loads.get(shard)[key]) : '–');
  const state = ({ shard, standby }) => {
    if (!loads.has(shard)) return badge('bad', 'down');
    return standby === null ? badge('warn', 'no standby') : badge('good', 'served');
  };
  const address = (text) => (text === null ? absent('none') : foreign(text));
  return [
    ['Shard', (it) => [h('strong', it.shard), ' ', state(it)], 'lead'],
    ['Owner', (it) => address(it.owner)],
    ['Standby', (it) => address(it.standby), 'roomy'],
    ['NATS leader', (it) => address(it.leader), 'clip roomy muted leader'],
    ['Epoch', (it) => count(it.epoch), 'number roomy muted'],
    ['Online', figure('online'), 'number'],
    ['Offline', figure('offline'), 'number roomy'],
    ['Queued', figure('queued'), 'number roomy'],
  ];
}

function streams(engine) {
  if (!engine) return card('Streams', note('They cannot be used.'));
  return card('Streams', facts({
    'Replicas': count(engine.replicas),
    'Servers offline or behind': engine.lagging.length ? foreign(engine.lagging.join(', ')) : null,
    'Journals': bytes(engine.journal_bytes),
    'Bases': bytes(engine.bases_bytes),
  }));
}
