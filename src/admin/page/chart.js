// A line chart over time. The drawing stretches to its box, so the labels are outside it.

import { h } from './dom.js';
import { clock } from './format.js';

/**
 * Each of `series` is a list of `[time, value]`, in order. A line is broken where two points are
 * more than `gap` apart. A chart of `counts` starts at zero, and has whole numbers on its axis.
 */
export function chart(options) {
  const { label, series, from, to, format, counts, unit = 1, gap = Infinity, stamp = clock } = options;
  const values = series.flat().map(([, value]) => value / unit);
  const [low, high] = (counts
    ? axis(0, Math.max(2, ...values))
    : axis(Math.min(...values), Math.max(...values))).map((it) => it * unit);
  const x = (time) => ((100 * (time - from)) / (to - from || 1)).toFixed(2);
  const y = (value) => (100 - (100 * (value - low)) / (high - low || 1)).toFixed(2);

  const draw = (points, index) => {
    const pieces = runs(points, gap);
    const trace = (run) => run.map(([time, value]) => `${x(time)},${y(value)}`).join(' ');
    const area = (run) => `M${x(run[0][0])},100 ${trace(run)} V100z`;
    return [
      h(`path.area.series-${index}`, { d: pieces.map(area).join('') }),
      h(`path.line.series-${index}`, { d: pieces.map((run) => `M${trace(run)}h0`).join('') }),
    ];
  };
  return h('div.chart', { role: 'img', 'aria-label': label },
    h('div.scale', [high, (low + high) / 2, low].map((value) => h('span', format(value)))),
    h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none' },
      h('path.grid', { d: 'M0,0H100M0,50H100M0,100H100' }),
      series.map(draw)),
    h('div.times', h('span', stamp(from)), h('span', stamp(to))));
}

/** Round bounds that hold both values, and have a round middle. */
function axis(least, most) {
  const span = most - least || Math.abs(most) / 10 || 1;
  const power = 10 ** Math.floor(Math.log10(span / 2));
  for (const step of [1, 2, 3, 4, 5, 6, 8, 10, 15].map((it) => it * power)) {
    const low = most === least ? least - step : Math.floor(least / power) * power;
    if (low + 2 * step >= most) return [low, low + 2 * step];
  }
  return [least, most];
}

function runs(points, gap) {
  const all = [];
  points.forEach((point, index) => {
    if (index === 0 || point[0] - points[index - 1][0] > gap) all.push([]);
    all.at(-1).push(point);
  });
  return all;
}
