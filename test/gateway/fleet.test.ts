import { expect, test, vi } from 'vitest';
import { Fleet } from '../../src/gateway/report/fleet.js';
import { systemClock } from '../../src/time/system-clock.js';
import { until } from '../support/until.js';
import { bearer, gatewayFor, mockFor, OTHER_KEY, sharedStore, teamFile } from './support.js';

test("the dashboard adds up the fleet's calls, and the metrics do not", async () => {
  const limits = [{ requests: 2, per: '1m', algorithm: 'sliding-window' }];
  const file = teamFile((await mockFor()).url, { team: { limits }, maxWait: '10m' });
  const options = sharedStore();
  const [first, second] = [await gatewayFor(file, options), await gatewayFor(file, options)];
  await until(async () => expect((await first.snapshot()).history.length).toBeGreaterThan(1));
  for (const { chat } of [first, second]) await chat();
  await second.chat({}, bearer(OTHER_KEY));
  await second.chat({}, bearer('wrong'));
  const waiting = [first.chat(), second.chat(), second.chat()];

  await until(async () => {
    const snapshot = await first.snapshot();
    expect(snapshot).toMatchObject({
      gateways: 2,
      totals: { waiting: 3, answered: 3, badKeys: 1 },
      tenants: [
        { name: 'team', waiting: 3, answered: 2 },
        { name: 'other', waiting: 0, answered: 1 },
      ],
      waiting: [{ tenant: 'team', scope: 'tenant team', calls: 3 }],
    });
    expect(snapshot.history.reduce((sum, { answered }) => sum + answered, 0)).toBe(3);
  });
  expect((await first.admin('/metrics')).text).toContain('tokenweir_waiting{tenant="team"} 1\n');

  // The gateway that waits for the other's turn is not stuck.
  const clock = vi.spyOn(systemClock, 'steadyNow').mockReturnValue(systemClock.steadyNow() + 10_000);
  for (const { snapshot } of [first, second])
    expect((await snapshot()).waiting).toMatchObject([{ stuckForMs: 0 }]);
  clock.mockRestore();

  // One that is killed says no goodbye.
  const leave = vi.spyOn(Fleet.prototype, 'leave').mockImplementationOnce(() => {});
  await second.gateway.close();
  leave.mockRestore();
  await until(async () =>
    expect(await first.snapshot()).toMatchObject({
      gateways: 1,
      totals: { waiting: 1 },
      waiting: [{ calls: 1 }],
    }),
  );
  await first.gateway.close();
  await Promise.all(waiting);
});

test('a long list of tenants reaches a gateway once that is watched', async () => {
  const names = Array.from({ length: 200 }, (_, n) => `t${n}`);
  const tenants = Object.fromEntries(
    names.map((name) => [name, { key: `key-of-${name}`, models: ['none'] }]),
  );
  const file = teamFile((await mockFor()).url, { tenants });
  const options = sharedStore();
  const busy = await gatewayFor(file, options);
  await Promise.all(names.map((name) => busy.chat({}, bearer(`key-of-${name}`))));
  const { admin } = await gatewayFor(file, options);
  const refused = async () =>
    (await admin('/dashboard/data?all=tenants')).json.tenants.map((each) => each.refused);
  expect(await refused()).toEqual(names.map(() => 0));
  await until(async () => expect(await refused()).toEqual(names.map(() => 1)));
});
