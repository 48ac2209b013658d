import { memoryStore } from 'tokenweir';
import { manualClock } from 'tokenweir/testing';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { NOTHING_SPENT } from '../../src/ai/cost/estimate.js';
import { Engine } from '../../src/ai/gateway.js';
import { budgetAlert } from '../../src/gateway/alerts/messages.js';
import { type Alert, Outbox } from '../../src/gateway/alerts/outbox.js';
import { summarize } from '../../src/gateway/config/summary.js';
import { budget } from '../../src/limits/budget.js';
import { readGrants } from '../../src/limits/grant.js';
import { boardOf, putPost } from '../../src/stores/shared/board.js';
import { DAY_MS, HOUR_MS } from '../../src/time/duration.js';
import { until } from '../support/until.js';
import { answer, configOf, gatewayFor, mockFor, sharedStore, TEAM_KEY, teamFile } from './support.js';

/** The mock's answer costs $0.03 at this price, and a call holds about twice that. */
const PRICES = { prices: { '*': 1000 } };
const SECRET_PATH = '/services/T0/B0/very-secret';

async function webhookFor(reply?: Parameters<typeof mockFor>[0]) {
  const { url, seen } = await mockFor(reply);
  return { url: url + SECRET_PATH, seen, texts: () => seen.map(({ body }) => JSON.parse(String(body)).text) };
}

test('two gateways tell of each kind of budget once, with names that stay text', async () => {
  const hook = await webhookFor();
  const limits = [{ usd: 1, per: 'month' }];
  const file = teamFile((await mockFor()).url, {
    limits,
    upstream: { ...PRICES, limits, perModel: { 'gpt-*': [{ usd: 1 }] } },
    team: {
      key: 'secret-own-key',
      limits,
      perUser: limits,
      perMember: limits,
      members: { ann: { key: TEAM_KEY } },
    },
    alerts: [
      { at: '5%', webhook: hook.url },
      { at: '80%', webhook: hook.url },
    ],
  });
  const options = sharedStore();
  const gateways = [await gatewayFor(file, options), await gatewayFor(file, options)];
  for (const { chat } of [...gateways, ...gateways]) await chat({ user: '<!channel> `*a*`\n&' });
  const lines = () => hook.texts().flatMap((text) => text.split('\n'));
  await until(() => expect(lines()).toHaveLength(6));
  for (const { gateway } of gateways) await gateway.close();

  expect(
    lines()
      .map((line) => /of (.*) has reached 5%/.exec(line)?.[1])
      .sort(),
  ).toEqual([
    '`all calls`',
    '`each member of team` (`ann`)',
    "`each user of team` (`&lt;!channel&gt; '*a*' &amp;`)",
    '`gpt-* on main` (`gpt-4.1`)',
    '`tenant team`',
    '`upstream main`',
  ]);
  expect(hook.seen[0]).toMatchObject({
    method: 'POST',
    url: SECRET_PATH,
    headers: { 'content-type': 'application/json' },
  });
  expect(gateways.flatMap(({ calls }) => calls()).filter(({ msg }) => msg === 'alert')).toHaveLength(6);
});

test('the budget that refuses a call counts as used up, and not its namesake', async () => {
  const hook = await webhookFor();
  const file = teamFile((await mockFor()).url, {
    upstream: PRICES,
    team: { limits: [{ usd: 0.7 }], perUser: [{ usd: 0.6 }] },
    alerts: [{ at: '100%', webhook: hook.url }],
  });
  const { chat, gateway } = await gatewayFor(file);
  while ((await chat({ user: 'ann' })).status === 200);
  await gateway.close();
  expect(hook.texts()).toEqual([
    'The budget `usd in all` of `each user of team` (`ann`) is refusing calls: $0.39 of $0.60 is spent. It does not renew.',
  ]);
});

test('an outage that one gateway could not deliver is delivered by another, and the URL is never shown', async () => {
  const hook = await webhookFor((response, { url }) =>
    hook.seen.length === 1 ? response.writeHead(500).end(url) : answer(response),
  );
  const upstream = await mockFor((response) => response.writeHead(401).end('{}'));
  const file = teamFile(upstream.url, { alerts: [{ webhook: hook.url }] });
  const warnings: string[] = [];
  const options = { ...sharedStore(), warn: (message: string) => warnings.push(message) };
  const first = await gatewayFor(file, options);
  await first.chat();
  await first.gateway.close();
  await gatewayFor(file, options);
  const text = 'The upstream `main` is down for `gpt-4.1`: the provider refuses its key.';
  await until(() => expect(hook.texts()).toEqual([text, text]));
  expect(warnings).toContain('alert 1 was not delivered, and will be sent again: its webhook answered 500');
  expect([...warnings, ...first.lines, summarize(configOf(file))].join()).not.toContain('very-secret');
});

test("a webhook is reached through the company's proxy, and no call waits for it", async () => {
  const [hook, proxy] = [await webhookFor(), await mockFor()];
  const upstream = new URL((await mockFor()).url);
  const tunnels: string[] = [];
  let release = () => {};
  proxy.server.on('connect', ({ url }, socket) => {
    tunnels.push(url as string);
    release = () => socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
  });
  vi.stubEnv('http_proxy', proxy.url).stubEnv('no_proxy', upstream.host);
  onTestFinished(() => void vi.unstubAllEnvs());
  const alerts = [{ at: '1%', webhook: hook.url }];
  const { chat } = await gatewayFor(
    teamFile(upstream.href, { upstream: PRICES, limits: [{ usd: 1 }], alerts }),
  );
  await chat();
  await until(() => expect(tunnels).toEqual([new URL(hook.url).host]));
  expect((await chat()).status).toBe(200);
  release();
});

test.each([
  [{ at: 80 }, 'must be a share'],
  [{ at: '0%' }, 'must be a share'],
  [{ at: ['80%', '120%'] }, 'must be a share'],
  [{ at: [] }, 'is empty'],
  [{ webhook: 'hooks.example.com/very-secret' }, 'must be an http'],
])('%j is refused without quoting the webhook', (fields, message) => {
  const alerts = [{ webhook: 'http://127.0.0.1:1/very-secret', ...fields }];
  const read = () => configOf(teamFile('http://127.0.0.1:1', { alerts }));
  expect(read).toThrow(message);
  expect(read).not.toThrow('very-secret');
});

/** Outboxes on one store, whose time is the manual clock's. */
function fleet() {
  const clock = manualClock();
  const engine = new Engine({ store: memoryStore(), clock });
  const board = { posts: [], totals: [] };
  engine.ledger.post = async (_, post) => boardOf(board, putPost(board, post, [], clock.now()).wasPosted);
  const sent: string[] = [];
  const outbox = (send = async (text: string): Promise<never | undefined> => void sent.push(text)) =>
    new Outbox(engine.ledger, 'url', { send, onQueued() {}, onFailure() {} });
  return { clock, engine, sent, outbox };
}

const alertOn = (subject: string): Alert => ({
  subject,
  level: 1,
  levelReached: 1,
  untilMs: Infinity,
  text: subject,
});

describe('an outbox', () => {
  test('takes over from a gateway that died while it sent', async () => {
    const { clock, sent, outbox } = fleet();
    const hang = vi.fn(() => new Promise<undefined>(() => {}));
    const [dying, other] = [outbox(hang), outbox()];
    dying.add(alertOn('a'));
    void dying.flush();
    await until(() => expect(hang).toHaveBeenCalled());
    await other.flush();
    expect(sent).toEqual([]);
    await clock.advance(16_000);
    await other.flush();
    expect(sent).toEqual(['a']);
  });

  test('waits as long as the webhook asks', async () => {
    const { clock, outbox } = fleet();
    const send = vi.fn().mockResolvedValueOnce({ reason: '429', retryAfterMs: 30_000 });
    const box = outbox(send);
    box.add(alertOn('a'));
    const sendings = [];
    for (const waitMs of [1000, 29_000, 2000, HOUR_MS]) {
      await clock.advance(waitMs);
      await box.flush();
      sendings.push(send.mock.calls.length);
    }
    expect(sendings).toEqual([1, 1, 2, 2]);
  });

  test('sums up thousands of alerts that every gateway noticed', async () => {
    const { clock, sent, outbox } = fleet();
    const boxes = [outbox(), outbox(), outbox()];
    for (const box of boxes) for (let n = 0; n < 3000; n++) box.add(alertOn(`member ${n}`));
    for (let round = 0; round < 4; round++) {
      await Promise.all(boxes.map((box) => box.flush()));
      await clock.advance(4000);
    }
    const counts = sent.map((text) => 20 + Number(/And ([\d,]+) more/.exec(text)?.[1].replace(',', '')));
    expect(counts.reduce((sum, count) => sum + count)).toBe(3000);
    expect(sent.length).toBeLessThanOrEqual(4);
  });
});

describe('a budget', () => {
  /** Each step sets the limit, grants credit, spends or waits. Gives what each step told, at 80% and 100%. */
  async function told(
    per: 'day' | undefined,
    steps: { limit?: number; credit?: number; spend?: number; waitMs?: number }[],
  ) {
    const { clock, engine, sent, outbox } = fleet();
    const box = outbox();
    const scope = engine.define('team', {});
    const results = [];
    for (const [index, { limit, credit, spend = 0, waitMs = 20_000 }] of steps.entries()) {
      await clock.advance(waitMs);
      if (limit !== undefined) engine.define('team', { usd: budget({ limit, per }) });
      if (credit)
        await engine.ledger.grant(scope.budgets.key, readGrants({ usd: credit }, { id: `${index}` }, 0)[0]);
      await scope.budgets.charge({ ...NOTHING_SPENT, usd: spend });
      const [reading] = await scope.budgets.inspect();
      const alert = budgetAlert({ scope, budget: reading, hasRefused: false, atMs: Date.now() }, [80, 100]);
      if (alert) box.add(alert);
      await box.flush();
      results.push(/\d+%: .* is spent/.exec(sent.pop() ?? '')?.[0]);
    }
    return results;
  }

  test('is told of once a threshold and period, at the highest that it has passed', async () => {
    const steps = [
      { limit: 0.3, spend: 0.23 },
      { spend: 0.01 },
      { spend: 0.01 },
      { spend: 0.06 },
      { spend: 0.1 },
    ];
    expect(await told('day', [...steps, { waitMs: DAY_MS, spend: 0.3 }])).toEqual([
      undefined,
      '80%: $0.24 of $0.30 is spent',
      undefined,
      '100%: $0.31 of $0.30 is spent',
      undefined,
      '100%: $0.30 of $0.30 is spent',
    ]);
  });

  test('that never renews is told of again only once a raise has put it back under the threshold', async () => {
    expect(
      await told(undefined, [
        { limit: 10, spend: 9 },
        { waitMs: 400 * DAY_MS },
        { limit: 11 },
        { limit: 20 },
        { spend: 7 },
      ]),
    ).toEqual([
      '80%: $9.00 of $10.00 is spent',
      undefined,
      undefined,
      undefined,
      '80%: $16.00 of $20.00 is spent',
    ]);
  });

  test('of 0 is measured against its credit', async () => {
    expect(
      await told('day', [
        { limit: 0 },
        { credit: 10, spend: 1 },
        { spend: 7 },
        { spend: 2 },
        { credit: 10 },
        { spend: 6 },
      ]),
    ).toEqual([
      undefined,
      undefined,
      '80%: $8.00 of $10.00, with its credit, is spent',
      '100%: $10.00 of $10.00 is spent',
      undefined,
      '80%: $16.00 of $20.00, with its credit, is spent',
    ]);
  });
});
