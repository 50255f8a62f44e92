// One topic: its last value, a plot of its numbers, and its history.

import { find, get, mayPublish } from './api.js';
import { h, patch } from './dom.js';
import { bytes, clock, count, plural } from './format.js';
import { absent, ago, badge, deviceLink, linkButton, name, note, outcome, table } from './parts.js';
import { glimpse, whole } from './payload.js';
import { plotter } from './plot.js';
import { retention } from './retained.js';

/** The most values that are listed. */
const LISTED = 20;

const HISTORY = [
  ['Time', ({ at }) => (at === null ? 'unknown' : clock(at)), 'time muted'],
  ['Value', ({ payload }) => glimpse(payload), 'clip lead'],
  ['Publisher', ({ publisher }) => publisher !== null && deviceLink(publisher), 'clip roomy'],
];

/** `load` reads the topic afresh. `refresh` asks for it to be called soon. */
export function topic(topicName, refresh) {
  const [actions, body, result] = [h('div.actions'), h('div.stack'), outcome()];
  const plot = plotter(topicName, refresh);
  const kept = h('div');

  async function load(signal) {
    const cut = topicName.lastIndexOf('/');
    const place = { parent: cut < 0 ? null : topicName.slice(0, cut), from: topicName, limit: 1 };
    const { items, full } = await get('topics', place, signal);
    const branch = items.find((it) => it.topic === topicName);
    const isBare = branch?.last === null && branch.below > 0;
    const history = isBare ? null : await find('topic', { name: topicName }, signal);
    const retained = history?.retained ?? null;
    // A full tree leaves topics out, so its counts would be too low.
    const [below, retainedBelow] =
      full ? [null, null] : [branch?.below ?? 0, branch?.retained_below ?? 0];
    const size = below === null ? '' : ` (${count(below + (history ? 1 : 0))})`;
    patch(actions,
      mayPublish()
        && linkButton('Publish', 'publish', { topic: isBare ? `${topicName}/` : topicName }),
      !isBare && linkButton('Trace', 'trace', { filter: topicName }),
      below !== 0 && linkButton(`Trace branch${size}`, 'trace', { filter: `${topicName}/#` }));
    patch(kept, retention({ topic: topicName, retained, below: retainedBelow }, result, refresh));
    if (isBare) {
      patch(body, note(`It has no value of its own, and ${plural(branch.below, 'topic')} under it.`));
    } else if (!history) {
      patch(body, note('No message has been seen here yet. The next one will appear.'));
    } else {
      const { values, messages } = history;
      const last = values.at(-1);
      const isRetained = retained !== null && last.retain;
      patch(body,
        origin(last, isRetained),
        whole(last.payload),
        retained && !isRetained && h('div.stack.older', { key: 'retained' },
          note('A new subscriber gets this retained message instead:'), whole(retained.payload)),
        plot(values),
        values.length > 1 && [
          h('h3', 'History ', h('span.muted', `${plural(messages, 'message')} seen`)),
          table(HISTORY, values.slice(-LISTED).reverse(), ({ at }) => at),
        ]);
    }
  }

  const top = h('header.heading', h('h2', name(topicName)), actions);
  const node = h('div.stack', top, kept, result, body);
  return { node, load };
}

function origin({ at, publisher, qos, payload }, isRetained) {
  const who = publisher === null ? absent('the broker or this API') : deviceLink(publisher);
  return h('p.origin', { key: 'origin' },
    h('span', at === null ? 'From the store of retained messages' : ['From ', who, ', ', ago(at)]),
    isRetained && badge('good', 'retained'),
    badge('plain', `QoS ${qos}`),
    badge('plain', bytes(payload.size)));
}
