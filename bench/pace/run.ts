import type { SandboxStats } from '../../src/testing.js';
import { compile } from '../support/compile.js';
import type { Outcome, Task } from './caller.js';
import { Rig } from './rig.js';
import type { Scenario } from './scenarios.js';

export interface Result extends Omit<Outcome, 'stats'> {
  refusals: number;
  capacityUsed: number;
  /** From the handing over of the calls to the last admission. */
  lastSentMs: number;
}

const providerScript = compile(new URL('provider.ts', import.meta.url));
const callerScript = compile(new URL('caller.ts', import.meta.url));

/** Sets up one entrant with a provider of its own. `run` hands over the calls and then clears up. */
export async function prepare(task: Omit<Task, 'urls'>) {
  const { scenario, entrant } = task;
  const rig = new Rig();
  const provider = scenario.manualClock ? undefined : await startProvider(rig, scenario);
  let urls = provider ? [provider.url] : [];
  if (entrant === 'gateway') {
    const store = scenario.fleet ? await rig.redis() : undefined;
    urls = await Promise.all(Array.from({ length: scenario.fleet ?? 1 }, () => rig.gateway(urls[0], store)));
  }
  const tellCaller = rig.script(callerScript);
  await tellCaller({ ...task, urls } satisfies Task);

  return async function run(): Promise<Result> {
    const outcome = await tellCaller<Outcome>({ go: true });
    const stats = (outcome.stats ?? (await provider?.stats())) as SandboxStats;
    rig.close();
    const lastSentMs = (stats.lastAdmissionAtMs ?? Number.NaN) - outcome.startedAtMs;
    return { ...outcome, refusals: stats.rateLimited, capacityUsed: stats.capacityUsed, lastSentMs };
  };
}

async function startProvider(rig: Rig, { sandbox, nginx }: Scenario) {
  const url = await rig.script(providerScript)<string>(sandbox);
  const sandboxStats = async () => (await (await fetch(`${url}/sandbox/stats`)).json()) as SandboxStats;
  if (!nginx) return { url, stats: sandboxStats };

  const front = await rig.nginx(url, nginx);
  const stats = async () => {
    const behind = await sandboxStats();
    const seconds = ((behind.lastAdmissionAtMs ?? 0) - (behind.firstAdmissionAtMs ?? 0)) / 1000;
    // nginx lets one request through besides its burst.
    const capacity = nginx.burst + 1 + nginx.perSecond * seconds;
    return { ...behind, rateLimited: front.refusals(), capacityUsed: behind.admitted / capacity };
  };
  return { url: front.url, stats };
}
