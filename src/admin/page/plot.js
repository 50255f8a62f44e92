// A plot of one numeric field of a topic's values, and the choice of that field.

import { chart } from './chart.js';
import { h } from './dom.js';
import { count, plural, reading } from './format.js';
import { remembered } from './memory.js';
import { name, note } from './parts.js';
import { DEEPEST_FIELD, numbers } from './payload.js';

/** How many fields are offered at first, and when more are asked for. */
const [FEW, MANY] = [16, 256];

const TIME_WORDS = new Set(['ts', 'tst', 'time', 'timestamp', 'epoch', 'date', 'at', 'seen']);

/** Returns a function that draws the plot of some values. `refresh` asks for it to be called. */
export function plotter(topic, refresh) {
  /** By topic: the field that is plotted. It changes only when the user picks another. */
  const plotted = remembered('plotted', () => new Map());
  let room = FEW;

  const pick = (field) => () => {
    plotted.set(topic, field);
    refresh();
  };
  const toggle = () => {
    room = room === FEW ? MANY : FEW;
    refresh();
  };

  function chips(fields, field) {
    const offered = [...new Set([...fields.slice(0, room), field])];
    const chip = (it) => h('button.chip',
      { key: it, 'aria-pressed': String(it === field), onclick: pick(it) }, name(it));
    return [
      h('div.chips', { key: 'fields' }, offered.map(chip)),
      fields.length > FEW && h('div.toolbar', { key: 'more' },
        note(`${count(offered.length)} of ${plural(fields.length, 'field')} are offered.`),
        h('button', { onclick: toggle }, room === FEW ? 'More fields' : 'Fewer fields')),
    ];
  }

  return (values) => {
    const timed = values.filter(({ at }) => at !== null);
    const found = timed.map(({ at, payload }) => ({ at, ...numbers(payload) }));
    const limits = [
      found.some((it) => it.isTooDeep)
        && note(`Fields more than ${DEEPEST_FIELD} levels deep cannot be plotted.`),
      timed.some((it) => it.payload.truncated) && note('Values that are cut short are not plotted.'),
    ];
    // The fields keep the order in which they first came, and each has its latest value.
    const latest = new Map(found.flatMap((it) => [...it.fields]));
    const fields = [...latest.keys()];
    const field = plotted.get(topic) ?? fields.find((it) => !isTime(it, latest.get(it))) ?? fields[0];
    if (field === undefined) return limits;
    if (!plotted.has(topic) && !isTime(field, latest.get(field))) plotted.set(topic, field);

    const points = found.filter((it) => it.fields.has(field)).map((it) => [it.at, it.fields.get(field)]);
    return h('div.stack', { key: 'plot' },
      [...fields, field].some(Boolean) && chips(fields, field),
      line(points),
      limits);
  };
}

function line(points) {
  if (points.length === 0) return note('None of the latest values has this field.');
  if (points.length === 1) return note('The plot starts with the next value.');
  const [[from], [to, last]] = [points[0], points.at(-1)];
  const label = `A plot of ${plural(points.length, 'value')}, ending at ${reading(last)}`;
  return chart({ label, series: [points], from, to, format: reading });
}

/** Whether a field is named like a time, or holds a date in seconds or in their thousandths. */
function isTime(field, value) {
  const word = field.split(/[^A-Za-z]+|(?<=[a-z])(?=[A-Z])/).at(-1);
  const isDate = (unit) => value >= 1e9 * unit && value < 4e9 * unit;
  return TIME_WORDS.has(word.toLowerCase()) || [1, 1e3, 1e6, 1e9].some(isDate);
}
