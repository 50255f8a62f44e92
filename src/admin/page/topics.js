// The live topics: the tree beside the topic that is picked in it.

import { h, patch } from './dom.js';
import { plural } from './format.js';
import { command, empty, heading, notice, outcome, searchBox } from './parts.js';
import { poll } from './poll.js';
import { go, replace } from './route.js';
import { topic } from './topic.js';
import { Tree } from './tree.js';

export function topics(params, signal) {
  const [about, notices, advice, side] = [h('span'), outcome(), h('div'), h('section.card.topic')];
  const problem = outcome();
  let detail = null;
  /** Where the two are stacked, a value that is picked could be out of sight. */
  let isWanted = 'name' in params;

  const box = searchBox('Search topics', signal, (text) =>
    replace('topics', { ...params, search: text || null }));
  const tree = new Tree({
    refresh: () => refresh(),
    select({ topic, below }) {
      isWanted = below === 0;
      go('topics', { ...params, name: topic });
    },
  });

  function take(fresh) {
    const isSame = detail && fresh.name === params.name;
    params = fresh;
    box.show(params.search);
    tree.show(params.name, params.search);
    if (isSame) return;
    detail = params.name === undefined ? null : topic(params.name, () => refresh());
    side.replaceChildren(detail?.node ?? empty('Pick a topic',
      'Its last value, its publisher and its history appear here, with a plot of any numbers.'));
  }
  take(params);

  const refresh = poll({ signal, problem }, async (signal) => {
    const top = await tree.load(signal);
    patch(about, top.loading ? 'Reading retained messages…' : summary(top));
    patch(notices, top.full && notice('warn',
      'The tree is full, so some topics are left out. A trace can still follow them.'));
    patch(advice, !top.loading && hint(top, params.search));
    await detail?.load(signal);
    if (isWanted && side.offsetTop > browser.offsetTop) side.scrollIntoView();
    isWanted = false;
    return top;
  });

  const browser = h('section.card.flush.browser', h('div.toolbar', box.node), tree.node, advice);
  return {
    title: 'Topics',
    content: [heading('Topics', about), problem, notices, h('div.split', browser, side)],
    update(fresh) {
      take(fresh);
      refresh();
    },
  };
}

function summary({ total, sampled }) {
  return [
    `${plural(total, 'topic')}, retained or published while you watch. `,
    sampled && h('strong.sampled', 'Traffic is heavy, so values and counts are sampled.'),
  ];
}

function hint({ items, next }, search) {
  if (search) return !items.length && empty('No topic matches', 'Try a shorter part of its name.');
  return next === null && items.every((it) => it.topic === '$SYS') &&
    empty('Nothing has been published yet', 'Topics appear as messages arrive. Send one:',
      command('pub', '-t home/kitchen/temperature -m 21.5'));
}
