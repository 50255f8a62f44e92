// A browser and MQTT clients for the broker that page.rs has started.

const assert = require('node:assert/strict');
const { execSync } = require('node:child_process');
const { setTimeout: sleep } = require('node:timers/promises');
const mqtt = require('mqtt');
const { chromium } = require('playwright-core');

const { ADMIN_URL, MQTT_URL, TOKEN } = process.env;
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

/**
 * Runs `story` in a tab that is signed in. It fails on any error in the console, which is where a
 * breach of the content security policy goes, and on a dialog or a request to another origin.
 * Chromium logs each failed request too: `tolerate` names those that the story brings about.
 */
async function visit(story) {
  const browser = await chromium.launch({
    executablePath: execSync('command -v chromium', { encoding: 'utf8' }).trim(),
    args: ['--disable-gpu', '--disable-quic', '--disable-background-networking'],
  });
  const [faults, tolerated] = [[], []];
  try {
    const page = await browser.newPage();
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

    const see = (text) => page.getByText(text).first().waitFor();
    await page.goto(await signInLink());
    await see('Messages a second');
    await story({
      page,
      see,
      open: (view, params) => page.goto(`${ADMIN_URL}#/${view}?${new URLSearchParams(params)}`),
      press: (name) => page.getByRole('button', { name, exact: true }).last().click(),
      follow: (name) => page.getByRole('link', { name, exact: true }).last().click(),
      shows: (selector, texts) => eventually(() => page.locator(selector).allTextContents(), texts),
      tolerate: (...failures) => tolerated.push(...failures),
    });
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(error, faults);
    process.exitCode = 1;
  }
  await browser.close();
  process.exit();
}

module.exports = { api, assert, connect, eventually, signInLink, subscribeAndLeave, visit };
