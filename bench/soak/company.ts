// The made-up company: its tenants, its providers and the gateways' file. Limits follow the size of the run.
import { startSandbox } from '../../src/sandbox/server.js';
import { writeConfig } from '../gateway/rig.js';

export interface Run {
  seed: number;
  seconds: number;
  callsPerSecond: number;
}

/** Dollars per million tokens. The free model keeps calls flowing once the company's budget is gone. */
const PRICES: Record<string, { input: number; output: number }> = {
  'gpt-usual': { input: 2, output: 8 },
  'gpt-dear': { input: 200, output: 800 },
  'gpt-free': { input: 0, output: 0 },
  'claude-usual': { input: 3, output: 6 },
};
const USUAL_CALL_USD = 0.0013;

/** `share` is of all calls, and `affords` is the part of its own calls that a tenant's budget pays for. */
export const TENANTS = [
  { name: 'support', share: 0.3, weight: 3, affords: 2 },
  { name: 'search', share: 0.25, weight: 2, affords: 100 },
  { name: 'research', share: 0.2, weight: 1, affords: 0.15 },
  { name: 'trial', share: 0.15, weight: 1, affords: 0.1 },
  { name: 'audit', share: 0.1, weight: 1, affords: 2 },
] as const;

const startProvider = (seed: number, callsPerSecond: number) =>
  startSandbox({
    seed,
    limits: { requestsPerMinute: Math.ceil(callsPerSecond * 18), tokensPerMinute: callsPerSecond * 5000 },
    spent: 0.9,
    prices: (model) => PRICES[model],
    firstTokenMs: 100,
    perTokenMs: 3,
    tokensPerChunk: 20,
    networkJitterMs: 10,
    keepRequests: Number.MAX_SAFE_INTEGER,
  });

/** The first has every model. The second is half its size, and has only `gpt-usual`, in a pool with the first. */
export const startProviders = ({ seed, callsPerSecond }: Run) =>
  Promise.all([startProvider(seed, callsPerSecond), startProvider(seed + 3, callsPerSecond / 2)]);

export function writeCompanyFile(
  { seconds, callsPerSecond }: Run,
  [providerUrl, secondUrl]: string[],
  redisUrl: string,
) {
  const scaled = (factor: number) => Math.ceil(factor * callsPerSecond);
  // A budget with no period cannot renew in mid-run.
  const budget = (share: number) => ({ usd: (share * seconds * callsPerSecond * USUAL_CALL_USD).toFixed(4) });
  const rules = {
    support: {
      limits: [{ concurrency: scaled(0.5) }, { tokens: scaled(6000), per: '1m' }],
      perUser: [{ concurrency: 3 }],
    },
    search: { limits: [{ concurrency: scaled(0.5) }], perUser: [{ requests: 5, per: '10s' }] },
    research: { limits: [{ concurrency: scaled(0.15) }] },
    trial: { limits: [{ requests: scaled(0.5), per: '5s', algorithm: 'sliding-window' }] },
    audit: { limits: [], priority: 1 },
  };
  const tenants = TENANTS.map(({ name, share, weight, affords }) => [
    name,
    { ...rules[name], weight, limits: [...rules[name].limits, budget(share * affords)] },
  ]);
  const upstream = { url: providerUrl, key: 'dummy', prices: PRICES };
  return writeConfig(providerUrl, Object.fromEntries(tenants), {
    store: redisUrl,
    maxWait: '4s',
    timeout: '3s',
    retries: 2,
    drainTimeout: '2s',
    limits: [budget(1), { concurrency: scaled(2) }],
    upstreams: {
      openai: {
        ...upstream,
        type: 'openai',
        models: ['gpt-*'],
        perModel: { '*': [{ concurrency: scaled(1) }] },
      },
      anthropic: { ...upstream, type: 'anthropic', limits: [{ concurrency: scaled(0.5) }] },
      second: { ...upstream, url: secondUrl, type: 'openai', models: ['gpt-usual'] },
    },
    pools: { 'gpt-usual': ['openai', 'second'] },
  });
}
