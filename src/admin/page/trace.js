// Following one client or one filter, line by line.

import { seesBroker } from './api.js';
import { h, patch, selection } from './dom.js';
import { instant, plural, sentence } from './format.js';
import { remembered } from './memory.js';
import {
  badge, choice, command, deviceLink, empty, failure, foreign, form, heading, input, name, outcome,
  topicLink,
} from './parts.js';
import { glimpse } from './payload.js';
import { poll } from './poll.js';
import { Recording, WAITING } from './recording.js';
import { go } from './route.js';

/** The most lines that are shown, and that are added at once. */
const [LINES, BATCH] = [500, 40];
/** How many traces keep their lines. Only the last of them runs. */
const KEPT = 8;
/** For how many minutes a trace goes on after its view is left. */
const UNWATCHED = 5;

const KINDS = [['filter', 'Topic filter'], ['client', 'Client id']];
const TONES = {
  received: 'in', sent: 'out', published: 'in', queued: 'plain', unrouted: 'plain',
  forwarded: 'plain', held: 'warn', closed: 'warn', dropped: 'bad', refused: 'bad',
};

export function trace({ client, filter }, signal) {
  const [kind, subject] = client === undefined ? ['filter', filter] : ['client', client];
  const shown = subject === undefined ? null : viewerOf({ [kind]: subject });
  const start = (it) => {
    const params = { [it.kind.value]: it.subject.value };
    viewerOf(params).start();
    go('trace', params);
  };
  const chooser = form('toolbar', start,
    choice('What to trace', 'kind', seesBroker() ? KINDS : KINDS.slice(0, 1)),
    input({ name: 'subject', value: subject, required: true, 'aria-label': 'Filter or client id' }),
    h('button.primary', 'Start'),
    shown && h('button', { type: 'button', onclick: shown.stop }, 'Stop'));
  chooser.elements.kind.value = kind;

  const body = subject === undefined
    ? h('section.card', empty('Choose what to follow', [
      'A filter, such as ', h('code', 'home/#'), ', shows who published each message, who got it, ',
      'and who did not and why. A client id shows every packet of that device, from CONNECT on.',
    ]))
    : shown.open(signal);
  const about = 'Packets and the fate of each message, as they happen.';
  return { title: 'Trace', content: [heading('Trace', about), chooser, body] };
}

/** The viewer of this trace, with the lines that it had. Any other trace is stopped. */
function viewerOf(params) {
  const viewers = remembered('traces', (life) => {
    const all = new Map();
    life.addEventListener('abort', () => all.forEach((it) => it.recording.stop()));
    return all;
  });
  const key = JSON.stringify(params);
  const wanted = viewers.get(key) ?? viewer(params);
  viewers.delete(key);
  for (const other of viewers.values()) other.recording.stop('for another trace');
  viewers.set(key, wanted);
  if (viewers.size > KEPT) viewers.delete(viewers.keys().next().value);
  return wanted;
}

function viewer(params) {
  const log = h('ol.log', { tabindex: 0, 'aria-label': 'Trace lines' });
  const [state, advice, problem] = [h('p.muted'), h('div'), outcome()];
  const recording = new Recording(params);
  let isPaused = false;
  /** Where the log was last scrolled to for the reader, and where the reader has it. */
  let [end, place] = [0, 0];
  /** The step in the browser's history at which the user stopped the trace. */
  let stoppedAt = null;
  let unwatched = 0;

  /** New lines push old ones out, so they also wait for a reader who is busy with those. */
  const isHeld = () => isPaused
    || log.scrollTop < Math.min(end, log.scrollHeight - log.clientHeight) - 40
    || selection()?.intersectsNode(log)
    || log.querySelector(':focus');

  function draw() {
    const { waiting, isLive, isRunning, refusal } = recording;
    const wasHeld = isHeld();
    if (!wasHeld && waiting.length) {
      if (recording.skipped) {
        const detail = `${plural(recording.skipped, 'line')} not shown: at most ${WAITING} can wait`;
        log.append(line({ at: waiting[0].at, event: 'lost', detail }));
        recording.skipped = 0;
      }
      log.append(...waiting.splice(0, BATCH).map(line));
      for (let extra = log.childElementCount - LINES; extra > 0; extra--) log.firstChild.remove();
      log.scrollTop = log.scrollHeight;
      end = log.scrollTop;
    }
    place = log.scrollTop;
    const mode = wasHeld ? badge('plain', 'paused') : badge('good', 'live');
    const idle = isRunning ? badge('warn', 'not connected') : badge('plain', 'stopped');
    patch(state, isLive ? mode : idle, ' ',
      waiting.length > 0 && plural(waiting.length + recording.skipped, 'new line'));
    patch(pause, wasHeld ? 'Resume' : 'Pause');
    patch(problem, refusal && failure(refusal));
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
    recording.clear();
    draw();
  }

  function start() {
    stoppedAt = null;
    recording.start();
  }

  function stop() {
    stoppedAt = Math.random();
    history.replaceState({ stoppedAt }, '');
    recording.stop();
    draw();
  }

  /** Shows the trace until `signal` aborts. Back leaves it stopped, but a link to it starts it. */
  function open(signal) {
    clearTimeout(unwatched);
    if (stoppedAt === null || history.state?.stoppedAt !== stoppedAt) start();
    signal.addEventListener('abort', () => {
      const reason = `${UNWATCHED} minutes after its view was left`;
      unwatched = setTimeout(() => recording.stop(reason), UNWATCHED * 60_000);
    });
    // The log can be scrolled only once it is back in the document.
    queueMicrotask(() => {
      log.scrollTop = place;
      poll({ signal, problem: outcome(), interval: 250 }, draw);
    });
    return content;
  }

  const pause = h('button', { onclick: toggle });
  const buttons = h('div.actions.last', pause, h('button', { onclick: clear }, 'Clear'));
  const content = [problem, h('section.card.flush', h('div.toolbar', state, buttons), log, advice)];
  return { recording, start, stop, open };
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
