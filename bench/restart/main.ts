// npm run bench:restart -- [--calls 1000]
// Two gateways on one Redis are restarted in turn, again and again, behind real nginx. Callers never retry.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { request } from 'undici';
import { startSandbox } from '../../src/sandbox/server.js';
import { freePort } from '../../test/support/port.js';
import { CALL, CHAT, check, dispatcher, headersOf, writeConfig } from '../gateway/rig.js';
import { Rig } from '../pace/rig.js';
import { outcomeOf } from '../soak/callers.js';
import { Gateway } from '../soak/gateway.js';
import { printMachine, printTable } from '../support/table.js';

const { values } = parseArgs({ options: { calls: { type: 'string', default: '1000' } } });
const CALLS_PER_SECOND = 25;
/** Every so many calls, the tenant with few slots sends this many at once, so that some wait at any restart. */
const [BURST_EVERY, BURST] = [50, 15];
const BETWEEN_RESTARTS_MS = 1000;

type Ports = { nginx: number; gateways: number[] };

const shipped = ({ nginx, gateways }: Ports) =>
  readFileSync(new URL('../../deploy/nginx.conf', import.meta.url), 'utf8')
    .replace(':8080;', `:${nginx};`)
    .replace(/:(8787|8788)\b/g, (_, port) => `:${gateways[port - 8787]}`);

const bare = ({ nginx, gateways }: Ports) => `
  upstream gateways { ${gateways.map((port) => `server 127.0.0.1:${port};`).join(' ')} }
  server { listen 127.0.0.1:${nginx}; location / { proxy_pass http://gateways; proxy_set_header Host $http_host; } }`;

async function call(url: string, tenant: string, stream: boolean) {
  const body = JSON.stringify({ ...CALL, stream });
  try {
    const answer = await request(url + CHAT, {
      method: 'POST',
      headers: headersOf(tenant),
      body,
      dispatcher,
    });
    const outcome = outcomeOf(answer.statusCode, await answer.body.text(), stream);
    return { outcome, stream, waitedMs: Number(answer.headers['x-tokenweir-waited-ms']) };
  } catch {
    return { outcome: 'socket closed', stream, waitedMs: 0 };
  }
}

async function sendCalls(url: string) {
  const calls = [];
  for (let index = 0; index < Number(values.calls); index++) {
    const isInBurst = index % BURST_EVERY < BURST;
    calls.push(call(url, isInBurst ? 'queued' : 'steady', index % 2 === 0));
    if (!isInBurst) await sleep(((1000 / CALLS_PER_SECOND) * BURST_EVERY) / (BURST_EVERY - BURST));
  }
  return Promise.all(calls);
}

async function roll(settingsOf: (ports: Ports) => string) {
  const rig = new Rig();
  const limits = { requestsPerMinute: 600_000, tokensPerMinute: 100_000_000 };
  const provider = await startSandbox({
    port: 0,
    limits,
    firstTokenMs: 100,
    perTokenMs: 8,
    keepRequests: 1e6,
  });
  const tenants = {
    steady: { limits: [{ usd: 1000, per: 'month' }] },
    queued: { limits: [{ concurrency: 5 }] },
  };
  const file = writeConfig(provider.url, tenants, { store: await rig.redis() });
  const ports = { nginx: await freePort(), gateways: [await freePort(), await freePort()] };
  const fleet = ports.gateways.map((port) => new Gateway(`gateway on ${port}`, file, port));
  await Promise.all(fleet.map((gateway) => gateway.start()));
  await rig.nginxWith(`access_log off; ${settingsOf(ports)}`, ports.nginx);

  let isOver = false;
  const sending = sendCalls(`http://127.0.0.1:${ports.nginx}`).finally(() => (isOver = true));
  let restarts = 0;
  for (; !isOver; restarts++) {
    await sleep(BETWEEN_RESTARTS_MS);
    const gateway = fleet[restarts % fleet.length];
    await gateway.stop('SIGTERM');
    await gateway.start();
  }
  const calls = await sending;
  await Promise.all([...fleet.map((gateway) => gateway.stop('SIGTERM')), provider.close()]);
  rig.close();
  for (const badExit of fleet.flatMap(({ badExits }) => badExits)) check(false, badExit);
  return {
    Restarts: restarts,
    Calls: calls.length,
    Streams: calls.filter(({ stream }) => stream).length,
    'Waited over 100 ms': calls.filter(({ waitedMs }) => waitedMs > 100).length,
    Failed: calls.filter(({ outcome }) => outcome !== 'answered').length,
    'Reached the provider': provider.requests.length,
  };
}

// Exiting is what ends the child processes.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));
printMachine();
const ours = await roll(shipped);
printTable('A rolling restart behind nginx', [
  { nginx: 'deploy/nginx.conf', ...ours },
  { nginx: 'its defaults', ...(await roll(bare)) },
]);
check(ours.Failed === 0, 'calls failed behind the shipped file');
check(ours['Reached the provider'] <= ours.Calls, 'calls reached the provider twice');
await dispatcher.close();
