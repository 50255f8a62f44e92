// Numbers, times and other people's text, as they are read.

const formatter = (options) => new Intl.NumberFormat('en', options).format;
const compact = formatter({ notation: 'compact', maximumSignificantDigits: 3 });
const short = formatter({ maximumSignificantDigits: 3 });
const plain = formatter({ maximumSignificantDigits: 12 });

export const count = formatter({ maximumFractionDigits: 0 });

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;

export function rate(number) {
  if (number >= 100_000) return compact(number);
  return number >= 10 ? count(number) : String(Math.round(number * 10) / 10);
}

/** A measurement of any size. */
export function reading(number) {
  const size = Math.abs(number);
  return size >= 1e12 || (size > 0 && size < 1e-4) ? number.toExponential(3) : plain(number);
}

export function bytes(number) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  let unit = 0;
  for (; number >= 1000 && unit < units.length - 1; unit++) number /= 1024;
  return `${unit ? short(number) : count(number)} ${units[unit]}`;
}

export function duration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  const pair = (large, small, unit) => (small ? `${large} ${small} ${unit}` : large);
  if (days) return pair(`${count(days)} d`, hours % 24, 'h');
  if (hours) return pair(`${hours} h`, minutes % 60, 'min');
  return minutes ? `${minutes} min` : `${seconds} s`;
}

const TIME = { hour: '2-digit', minute: '2-digit', second: '2-digit', hourCycle: 'h23' };
export const clock = new Intl.DateTimeFormat('en', TIME).format;
export const instant = new Intl.DateTimeFormat('en', { ...TIME, fractionalSecondDigits: 3 }).format;
const DAY = { ...TIME, weekday: 'short' };
export const dayAndSecond = new Intl.DateTimeFormat('en', DAY).format;
export const dayAndMinute = new Intl.DateTimeFormat('en', { ...DAY, second: undefined }).format;
export const date = new Intl.DateTimeFormat([], { dateStyle: 'medium', timeStyle: 'long' }).format;

/** The API's reasons are clauses. */
export const sentence = (text) => text.replace(/^./, (it) => it.toUpperCase()).replace(/\.?$/, '.');

const UNSEEN = /(?![\t\n\r])[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\u2060\ufeff]/gu;

/** Spells out the characters that would hide themselves, or reorder the text round them. */
export function visible(text) {
  const code = (it) => it.codePointAt(0).toString(16).toUpperCase().padStart(4, '0');
  return text.replace(UNSEEN, (it) => `‹U+${code(it)}›`);
}
