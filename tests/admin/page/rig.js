// A browser and MQTT clients for the broker that page.rs has started.

const assert = require('node:assert/strict');
const { execSync } = require('node:child_process');
const { setTimeout: sleep } = require('node:timers/promises');
const mqtt = require('mqtt');
const { chromium } = require('playwright-core');

const { ADMIN_URL, BROWSER_NAME, MQTT_URL, TOKEN } = process.env;
const PATIENCE = 60_000;

async function api(method, path, json) {
  const headers = { Authorization: `Bearer ${TOKEN}`, 'Content-Type': 'application/json' };
  const body = JSON.stringify(json);
  return (await fetch(`${ADMIN_URL}api/v1/${path}`, { method, headers, body })).json();
}

const signInLink = async () => `${ADMIN_URL}#code=${(await api('POST', 'codes')).code}`;

const connect = (clientId, options) =>
  mqtt.connectAsync(MQTT_URL, { clientId, protocolVersion: 5, reconnectPeriod: 0, ...options });

/** Leaves a lasting session with one subscription behind. */
async function subscribeAndLeave(id, filter) {
  const client = await connect(id, { clean: false, properties: { sessionExpiryInterval: 3600 } });
  await client.subscribeAsync(filter, { qos: 1 });
  await client.endAsync();
}

/** Waits until `look` gives what is expected. */
async function eventually(look, expected = true) {
  for (const deadline = Date.now() + PATIENCE; ; await sleep(50)) {
    try {
      return assert.deepEqual(await look(), expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

function launch() {
  const path = (program) => execSync(`command -v ${program}`, { encoding: 'utf8' }).trim();
  // This channel drives a stock Firefox, where the default one needs Playwright's own build.
  return BROWSER_NAME === 'firefox'
    ? require('playwright-stock-firefox').firefox
      .launch({ executablePath: path('firefox-esr'), channel: 'moz-firefox' })
    : chromium.launch({
      executablePath: path('chromium'),
      args: ['--disable-gpu', '--disable-quic', '--disable-background-networking'],
    });
}

/**
 * Runs `story` in a tab that is signed in. It fails on any error in the console, which is where a
 * breach of the content security policy goes, and on a dialog or a request to another origin.
 * Chromium logs each failed request too: `tolerate` names those that the story brings about.
 * `newTab` gives the same tools for another tab, which has loaded nothing.
 */
async function visit(story) {
  const browser = await launch();
  const context = await browser.newContext({ ignoreHTTPSErrors: ADMIN_URL.startsWith('https') });
  const [faults, tolerated] = [[], []];

  async function newTab() {
    const page = await context.newPage();
    page.setDefaultTimeout(PATIENCE);
    page.on('pageerror', (error) => faults.push(error.stack));
    page.on('dialog', (dialog) => faults.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
    page.on('request', (it) => it.url().startsWith(ADMIN_URL) || faults.push(it.url()));
    page.on('console', (message) => {
      const text = message.text();
      const isTolerated = text.startsWith('Failed to load resource')
        && tolerated.some((it) => text.includes(it));
      if (message.type() === 'error' && !isTolerated) faults.push(text);
    });

    return {
      page,
      newTab,
      see: (text) => page.getByText(text).first().waitFor(),
      open: (view, params) => page.goto(`${ADMIN_URL}#/${view}?${new URLSearchParams(params)}`),
      press: (name) => page.getByRole('button', { name, exact: true }).last().click(),
      follow: (name) => page.getByRole('link', { name, exact: true }).last().click(),
      shows: (selector, texts) => eventually(() => page.locator(selector).allTextContents(), texts),
      tolerate: (...failures) => tolerated.push(...failures),
    };
  }

  try {
    const tab = await newTab();
    await tab.page.goto(await signInLink());
    await tab.see('Messages a second');
    await story(tab);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(error, faults);
    process.exitCode = 1;
  }
  await browser.close();
  process.exit();
}

/** Whether nothing covers the element, and all of it is in the window. */
const isInSight = (locator) => locator.evaluate((it) => {
  const { left, top, bottom, width } = it.getBoundingClientRect();
  return [top + 2, bottom - 2].every((y) =>
    it.contains(it.ownerDocument.elementFromPoint(left + width / 2, y)));
});

module.exports = {
  api, assert, connect, eventually, isInSight, signInLink, subscribeAndLeave, visit,
};
