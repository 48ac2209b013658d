import { setTimeout as sleep } from 'node:timers/promises';
import { startSandbox } from '../../src/sandbox/server.js';
import { printTable } from '../support/table.js';
import { admin, call, check, startServer, writeConfig } from './rig.js';

export async function crash() {
  const sandbox = await startSandbox({
    port: 0,
    limits: { requestsPerMinute: 600_000 },
    firstTokenMs: 20,
    perTokenMs: 1,
    keepRequests: 0,
  });
  const file = writeConfig(sandbox.url, { team: { limits: [{ usd: 5000, per: 'month' }] } });
  const doomed = await startServer('gateway', file);
  let answered = 0;
  const callers = Array.from({ length: 32 }, async () => {
    for (let sent = 0; sent < 1000 && (await call(doomed.url, 'team')).status === 200; sent++) answered++;
  });
  await Promise.allSettled([...callers, sleep(2000).then(() => doomed.stop('SIGKILL'))]);

  const restarted = await startServer('gateway', file);
  const [{ spent, held }] = (await admin(restarted.url, '/dashboard/data')).limits;
  const usage = (await admin(restarted.url, '/usage')).tenants.team;
  const bill = sandbox.stats().usd;
  await restarted.stop();
  await sandbox.close();
  check(spent + held >= bill - 1e-9, 'the budget forgot some of the bill');
  check(usage.requests >= answered, '/usage forgot calls that were answered');
  printTable('After kill -9 under load, and a restart', [
    {
      'answers received': answered,
      'calls in /usage': usage.requests,
      "provider's bill": `$${bill.toFixed(4)}`,
      "budget's spent + held": `$${(spent + held).toFixed(4)}`,
    },
  ]);
}
