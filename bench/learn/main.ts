// npm run bench:learn -- [--from 0] [--seeds 540] [--only FAMILY,…] [--worst 10] [--build OTHER/dist]
import { parseArgs } from 'node:util';
import { median, percent, printTable, sum } from '../support/table.js';
import { productAt } from './product.js';
import { FAMILY_NAMES, type Scenario, scenarioOf } from './scenarios.js';
import { type Result, runTrial } from './trial.js';

const { values } = parseArgs({
  options: {
    from: { type: 'string', default: '0' },
    seeds: { type: 'string', default: '540' },
    only: { type: 'string', default: '' },
    worst: { type: 'string', default: '10' },
    build: { type: 'string' },
  },
});
const product = await productAt(values.build);

type Run = Result & { scenario: Scenario };
const runs: Run[] = [];
for (let index = 0; index < Number(values.seeds); index++) {
  const scenario = scenarioOf(Number(values.from) + index);
  if (values.only.split(',').some((name) => scenario.family.includes(name)))
    runs.push({ scenario, ...(await runTrial(scenario, product)) });
}

const hasHeaders = ({ scenario }: Run) => scenario.headers !== 'none' && scenario.headers !== 'body';

const longest = (waitsMs: number[]) => `${(Math.max(...waitsMs) / 1000).toFixed(1)} s`;

function summary(name: string, some: Run[]) {
  const all = (field: keyof Result) => some.flatMap((run) => run[field] ?? []);
  const total = (field: keyof Result) => sum(all(field));
  const ifAny = (field: keyof Result, format: (values: number[]) => string) =>
    all(field).length > 0 ? format(all(field)) : '';
  return {
    Family: name,
    Runs: some.length,
    Median: percent(median(all('capacity'))),
    Worst: percent(Math.min(...all('capacity'))),
    'Under 85%': all('capacity').filter((share) => share < 0.85).length,
    'Worst, of reachable': percent(Math.min(...all('reachable'))),
    '429s': percent(total('caused') / total('calls'), 2),
    Lost: total('lost'),
    'Timed out': total('timedOut'),
    Recovery: ifAny('recovery', (shares) => percent(Math.min(...shares), 0)),
    'Added wait': ifAny('addedWaitMs', longest),
    'In a backlog': ifAny('backlogWaitMs', longest),
    Light: ifAny('lightTenant', (ratios) => `${Math.max(...ratios).toFixed(1)}×`),
  };
}

function details({ scenario: s, capacity, reachable, caused, calls, lost, recovery, lightTenant }: Run) {
  const traits = [
    `${s.kind} of ${s.kind === 'queue' || s.kind === 'concurrency' ? s.slots : `${s.periodMs / 1000} s`}`,
    `${s.perSecond.toFixed(1)}/s`,
    s.unit === 'tokens' && 'tokens',
    s.headers !== 'none' && s.headers,
    s.statesWait && 'states waits',
    s.refusalDelayMs > 0 && 'late refusals',
    s.faults && `${percent(s.faults.share, 0)} faults`,
    s.change && `limit × ${s.change.factor}`,
    s.load && 'steady',
  ];
  return {
    Seed: String(s.seed),
    Family: s.family,
    Provider: traits.filter(Boolean).join(', '),
    Capacity: percent(capacity),
    'Of reachable': percent(reachable),
    '429s': `${caused} / ${calls}`,
    Lost: lost,
    Other: recovery === undefined ? (lightTenant?.toFixed(1) ?? '') : `recovers to ${percent(recovery, 0)}`,
  };
}

const groups: [string, Run[]][] = [
  ...FAMILY_NAMES.map((name): [string, Run[]] => [name, runs.filter((run) => run.scenario.family === name)]),
  ['All with headers', runs.filter(hasHeaders)],
  ['All without', runs.filter((run) => !hasHeaders(run))],
  ['All', runs],
];
printTable(
  `${sum(runs.map(({ calls }) => calls))} calls. The last four columns give the worst run.`,
  groups.filter(([, some]) => some.length > 0).map(([name, some]) => summary(name, some)),
);
const worstBy = (badness: (run: Run) => number) =>
  runs
    .toSorted((a, b) => badness(b) - badness(a))
    .slice(0, Number(values.worst))
    .map(details);
if (Number(values.worst) > 0) {
  printTable(
    'Least capacity',
    worstBy((run) => -run.capacity),
  );
  printTable(
    'Most 429s and losses',
    worstBy((run) => (run.caused + 10 * run.lost) / run.calls),
  );
}
