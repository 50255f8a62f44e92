// One topic: its last value, a plot of its numbers, and its history.

import { find, mayPublish, send } from './api.js';
import { h, patch } from './dom.js';
import { bytes, clock, plural } from './format.js';
import {
  absent, act, ago, badge, confirmed, deviceLink, linkButton, name, note, outcome, table,
} from './parts.js';
import { glimpse, whole } from './payload.js';
import { plotter } from './plot.js';

/** The most values that are listed. */
const LISTED = 20;

const HISTORY = [
  ['Time', ({ at }) => (at === null ? 'earlier' : clock(at)), 'time muted'],
  ['Value', ({ payload }) => glimpse(payload), 'clip lead'],
  ['Publisher', ({ publisher }) => publisher !== null && deviceLink(publisher), 'clip roomy'],
];

/** `load` takes what the tree knows of the topic. `refresh` asks for it to be called soon. */
export function topic(topicName, refresh) {
  const [actions, body, result] = [h('div.actions'), h('div.stack'), outcome()];
  const plot = plotter(topicName, refresh);
  /** What the tree last knew of it. */
  let branch = null;

  async function deleteRetained(filter) {
    const question = ['Delete what is retained on ', name(filter), '?'];
    const effect = 'Subscribers get an empty message for each, and new ones get nothing.';
    if (!(await confirmed('Delete', question, effect))) return;
    await act(result, async () => {
      const { deleted } = await send('DELETE', 'retained', { params: { filter } });
      return deleted ? `Deleted ${plural(deleted, 'retained message')}.` : 'Nothing was retained.';
    });
  }

  async function load(inTree, signal) {
    branch = inTree ?? branch;
    const isBare = branch?.last === null;
    const history = isBare ? null : await find('topic', { name: topicName }, signal);
    const filter = isBare ? `${topicName}/#` : topicName;
    patch(actions,
      mayPublish()
        && linkButton('Publish', 'publish', { topic: isBare ? `${topicName}/` : topicName }),
      linkButton('Trace', 'trace', { filter }),
      mayPublish()
        && h('button.danger', { onclick: () => deleteRetained(filter) }, 'Delete retained'));
    if (isBare) {
      const below = plural(branch.below, 'topic');
      patch(body, note(`It has no value of its own, and ${below} under it.`));
    } else if (!history) {
      patch(body, note('No message has been seen here yet. The next one will appear.'));
    } else {
      const { values, messages } = history;
      patch(body,
        origin(values.at(-1)),
        whole(values.at(-1).payload),
        plot(values),
        values.length > 1 && [
          h('h3', 'History ', h('span.muted', `${plural(messages, 'message')} seen`)),
          table(HISTORY, values.slice(-LISTED).reverse(), ({ at }) => at),
        ]);
    }
  }

  const node = h('div.stack', h('header.heading', h('h2', name(topicName)), actions), result, body);
  return { node, load };
}

function origin({ at, publisher, qos, retain, payload }) {
  const who = publisher === null ? absent('the broker or this API') : deviceLink(publisher);
  return h('p.origin', { key: 'origin' },
    h('span', at === null ? 'From before the tree was opened' : ['From ', who, ', ', ago(at)]),
    retain && badge('good', 'retained'),
    badge('plain', `QoS ${qos}`),
    badge('plain', bytes(payload.size)));
}
