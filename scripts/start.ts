// `npm start`: the gateway in front of the sandbox, with sample traffic for the dashboard to show.
import { readFile } from 'node:fs/promises';
import { startSandbox } from 'tokenweir/testing';
import { parseConfig } from '../src/gateway/config/load.js';
import { type Gateway, startGateway } from '../src/gateway/server.js';
import { PROVIDER, sendSampleTraffic } from './sample/traffic.js';

function fail(message: string): never {
  console.error(message);
  process.exit(1);
}

function chosenPort(): number {
  const text = process.env.PORT?.trim() || '8787';
  if (/^\d+$/.test(text) && Number(text) <= 65_535) return Number(text);
  return fail(`PORT must be a number from 0 to 65535, not ${JSON.stringify(text)}.`);
}

async function startSampleGateway(sandboxUrl: string, port: number): Promise<Gateway> {
  const text = await readFile(new URL('sample/gateway.yaml', import.meta.url), 'utf8');
  const config = { ...parseConfig(text, { env: { SANDBOX_URL: sandboxUrl } }), guestTenant: 'you' };
  try {
    return await startGateway({ config, port, log: { write: () => {} } });
  } catch (error) {
    const { cause = error } = error as Error;
    const { code, syscall } = cause as NodeJS.ErrnoException;
    if (syscall !== 'listen') throw error;
    const problem = code === 'EADDRINUSE' ? 'is in use' : `cannot be opened (${code})`;
    return fail(`Port ${port} ${problem}. Choose another, or any free one with: PORT=0 npm start`);
  }
}

function welcome(url: string): string {
  return `
tokenweir is running in front of a practice provider, with sample traffic. Nothing here costs money.

Watch it:  ${url}/dashboard

Call it:

curl ${url}/v1/chat/completions -H 'content-type: application/json' -d '{"model":"gpt-4.1","messages":[{"role":"user","content":"Hello"}]}'

Or give an OpenAI SDK the base URL ${url}/v1 and any key. Your calls show as the tenant "you".
Ctrl-C stops it.`;
}

const port = chosenPort();
const sandbox = await startSandbox(PROVIDER);
const gateway = await startSampleGateway(sandbox.url, port);

const stopping = new AbortController();
// Not `once`: npm and tsx each pass on the Ctrl-C that the terminal has already sent.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => stopping.abort());
stopping.signal.addEventListener('abort', () => void gateway.close());
console.log(welcome(gateway.url));

await sendSampleTraffic(gateway.url, stopping.signal);
await gateway.close();
await sandbox.close();
