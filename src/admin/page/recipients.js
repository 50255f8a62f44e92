// What became of a message that the user has published.

import { h } from './dom.js';
import { clock, count, plural, sentence } from './format.js';
import { badge, deviceLink, foreign, name, note, notice, table, topicLink } from './parts.js';

/** Each outcome's tone and its words in the summary, with the bad news first. */
const OUTCOMES = {
  missed: ['bad', 'missed it'],
  queued: ['warn', 'queued'],
  forwarded: ['plain', 'forwarded to another shard'],
  sent: ['good', 'sent'],
};

const COLUMNS = [
  ['Subscriber', subscriber, 'clip'],
  ['Outcome', fate],
];

/** The report on the broker's `answer` to a publish. */
export function report({ topic }, answer, at) {
  const { recipients, missing } = answer;
  const kinds = Object.keys(OUTCOMES).filter((it) => answer[it] > 0);
  const total = kinds.reduce((sum, it) => sum + answer[it], 0);
  const parts = kinds.map((it) => `${count(answer[it])} ${OUTCOMES[it][1]}`);
  const mayMiss = recipients.some((it) => it.expected === 'missed');
  const rows = kinds.flatMap((kind) => recipients.filter((it) => it.outcome === kind));
  return h('div.stack',
    notice(answer.missed > 0 || mayMiss || missing ? 'warn' : 'good',
      'Published to ', topicLink(topic), ` at ${clock(at)}. `,
      total > 0 && `Of ${plural(total, 'subscriber')}: ${parts.join(', ')}.`,
      mayMiss && ' Not all of those forwarded are likely to get it.',
      total === 0 && !missing && 'Nobody is subscribed to it.',
      missing && ` The subscribers of ${plural(missing.length, 'missing shard')} are not counted.`),
    // Only the summary is read out, since the list can have hundreds of rows.
    rows.length > 0 && h('section.card.recipients', { 'aria-live': 'off' },
      table(COLUMNS, rows),
      rows.length < total && note(`${count(rows.length)} of ${count(total)} are listed.`)));
}

function subscriber({ client, group }) {
  if (client === null) return ['Shared group ', name(group)];
  return [deviceLink(client), group !== null && [' in ', name(group)]];
}

function fate({ outcome, reason, expected }) {
  return [
    badge(OUTCOMES[outcome][0], outcome),
    expected && ` Likely to be ${expected}.`,
    reason && [' ', foreign(sentence(reason))],
  ];
}
