// Following one client or one filter, line by line.

import { Refusal, now, seesBroker, stream } from './api.js';
import { h, patch, selection } from './dom.js';
import { instant, plural, sentence } from './format.js';
import {
  badge, choice, command, deviceLink, empty, failure, foreign, form, heading, input, name, outcome,
  topicLink,
} from './parts.js';
import { glimpse } from './payload.js';
import { poll, sleep } from './poll.js';
import { go } from './route.js';

/** The most lines that are shown, that wait to be, and that are added at once. */
const [LINES, WAITING, BATCH] = [500, 400, 40];
const RETRY = 2000;

const KINDS = [['filter', 'Topic filter'], ['client', 'Client id']];
const TONES = {
  received: 'in', sent: 'out', published: 'in', queued: 'plain', unrouted: 'plain',
  forwarded: 'plain', held: 'warn', closed: 'warn', dropped: 'bad', refused: 'bad',
};

export function trace({ client, filter }, signal) {
  const [kind, subject] = client === undefined ? ['filter', filter] : ['client', client];
  const problem = outcome();
  const chooser = form('toolbar', (it) => go('trace', { [it.kind.value]: it.subject.value }),
    choice('What to trace', 'kind', seesBroker() ? KINDS : KINDS.slice(0, 1)),
    input({ name: 'subject', value: subject, required: true, 'aria-label': 'Filter or client id' }),
    h('button.primary', 'Start'),
    subject !== undefined && h('button', { type: 'button', onclick: () => go('trace') }, 'Stop'));
  chooser.elements.kind.value = kind;

  const body = subject === undefined
    ? h('section.card', empty('Choose what to follow', [
      'A filter, such as ', h('code', 'home/#'), ', shows who published each message, who got it, ',
      'and who did not and why. A client id shows every packet of that device, from CONNECT on.',
    ]))
    : viewer({ [kind]: subject }, problem, signal);
  const about = 'Packets and the fate of each message, as they happen.';
  return { title: 'Trace', content: [heading('Trace', about), chooser, problem, body] };
}

function viewer(params, problem, signal) {
  const log = h('ol.log', { tabindex: 0, 'aria-label': 'Trace lines' });
  const [state, advice] = [h('p.muted'), h('div')];
  /** The lines that are not shown yet, and how many before them had to make room. */
  let [waiting, skipped] = [[], 0];
  let [isPaused, isLive] = [false, false];
  /** Where the log was last scrolled to for the reader. */
  let end = 0;

  function take(lines) {
    waiting = waiting.concat(lines);
    skipped += waiting.splice(0, waiting.length - WAITING).length;
  }

  /** New lines push old ones out, so they also wait for a reader who is busy with those. */
  const isHeld = () => isPaused
    || log.scrollTop < Math.min(end, log.scrollHeight - log.clientHeight) - 40
    || selection()?.intersectsNode(log)
    || log.querySelector(':focus');

  function draw() {
    const wasHeld = isHeld();
    if (!wasHeld && waiting.length) {
      if (skipped) {
        const detail = `${plural(skipped, 'line')} not shown: at most ${WAITING} can wait`;
        log.append(line({ at: waiting[0].at, event: 'lost', detail }));
        skipped = 0;
      }
      log.append(...waiting.splice(0, BATCH).map(line));
      for (let extra = log.childElementCount - LINES; extra > 0; extra--) log.firstChild.remove();
      log.scrollTop = log.scrollHeight;
      end = log.scrollTop;
    }
    const mode = wasHeld ? badge('plain', 'paused') : badge('good', 'live');
    patch(state, isLive ? mode : badge('warn', 'not connected'), ' ',
      waiting.length > 0 && plural(waiting.length + skipped, 'new line'));
    patch(pause, wasHeld ? 'Resume' : 'Pause');
    patch(advice, isLive && !log.firstChild && !waiting.length && silence(params));
  }

  function toggle() {
    // By its label, since the click itself may have ended a selection.
    isPaused = pause.textContent === 'Pause';
    if (!isPaused) {
      getSelection().removeAllRanges();
      log.scrollTop = log.scrollHeight;
    }
    draw();
  }

  function clear() {
    log.replaceChildren();
    [waiting, skipped] = [[], 0];
    draw();
  }

  function receive(texts) {
    if (!isLive) patch(problem);
    isLive = true;
    take(texts.map((text) => JSON.parse(text)).filter(({ event }) => event !== 'started'));
  }

  async function follow() {
    while (!signal.aborted) {
      const error = await stream('trace', params, signal, receive).catch((error) => error);
      if (isLive) take([{ at: now(), event: 'lost', detail: 'the connection broke off here' }]);
      isLive = false;
      if (error instanceof Refusal) patch(problem, failure(error));
      if (error instanceof Refusal && error.code < 500) return;
      await sleep(RETRY, signal);
    }
  }

  const pause = h('button', { onclick: toggle });
  follow();
  poll({ signal, problem: outcome(), interval: 250 }, draw);
  return h('section.card.flush',
    h('div.toolbar', state, h('div.actions.last', pause, h('button', { onclick: clear }, 'Clear'))),
    log,
    advice);
}

function silence({ client }) {
  return client === undefined
    ? empty('Waiting for a message', 'Lines appear when one matches the filter. To send one:',
      command('pub', '-t TOPIC -m hello'))
    : empty('Waiting for a packet', 'Lines appear when this client connects, sends or is sent to.');
}

function line({ at, event, client, group, packet, publisher, message, detail, shard }) {
  const time = h('time', instant(at));
  if (event === 'lost') return h('li.lost.warn', time, h('span', sentence(detail)));
  const tone = TONES[event] ?? 'plain';
  const who = client !== null ? deviceLink(client) : group !== null && ['group ', name(group)];
  const remarks = [
    message && `QoS ${message.qos}${message.retain ? ', retained' : ''}`,
    message?.properties && foreign(message.properties),
    publisher !== null && publisher !== client && ['from ', deviceLink(publisher)],
    shard !== undefined && `on shard ${shard}`,
  ];
  return h(`li.${tone}`,
    time,
    badge(tone, event),
    h('span.who', who),
    h('span.what',
      packet && h('strong', packet),
      message && topicLink(message.topic),
      detail && h('span.detail', foreign(detail)),
      remarks.filter(Boolean).map((it) => h('span.muted', it)),
      message && h('span.body', glimpse(message.payload))));
}
