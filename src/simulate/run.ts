import { createReadStream } from 'node:fs';
import { stat, writeFile } from 'node:fs/promises';
import { basename } from 'node:path';
import { badInput, invalid } from '../errors.js';
import { type Duration, parseDuration } from '../time/duration.js';
import { type ReadOptions, type ReadResult, readTraffic } from './input/read.js';
import { pricer } from './prices.js';
import { Charts } from './report/charts.js';
import { reportContent } from './report/content.js';
import { renderHtml } from './report/html.js';
import { ProgressBar } from './report/progress.js';
import { renderText } from './report/text.js';
import { SCENARIOS, type ScenarioName, scenarioTraffic } from './scenarios.js';
import { type Settings, simulate } from './simulate.js';

export interface SimulateJob extends Omit<ReadOptions, 'perMs' | 'rowMs'> {
  /** Standard input if it is `-`, or if there is neither a file nor a scenario. */
  file?: string | undefined;
  scenario?: ScenarioName | undefined;
  seed: number;
  limit?: number | undefined;
  per?: Duration | undefined;
  burst?: number | undefined;
  maxWait?: Duration | undefined;
  rowCovers?: Duration | undefined;
  json?: boolean | undefined;
  html?: string | undefined;
}

const DEFAULT_MAX_WAIT = '5s';

/** Does what `tokenweir simulate` was asked. Only the result goes to standard output. */
export async function runJob(job: SimulateJob): Promise<void> {
  const settings = settingsOf(job);
  const perMs = parseDuration(settings.per, '--per');
  const file = job.file === '-' ? undefined : job.file;
  if (file && job.html) await refuseToOverwrite(file, job.html);
  const progress = new ProgressBar(process.stderr);
  try {
    const { traffic, unit, notes = [], columns } = await trafficOf(job, file, settings, progress);
    const charts = job.html ? new Charts(traffic, perMs, unit) : undefined;
    const results = simulate(
      traffic,
      { ...settings, unit },
      {
        onProgress: (task, share) => progress.show(task, share),
        onReplayed: (algorithm, replays) => charts?.add(algorithm, replays),
      },
    );
    progress.clear();

    const name = job.scenario ? `Scenario ${job.scenario}` : basename(file ?? 'Standard input');
    const content = reportContent(results, { name, columns });
    for (const note of notes) console.error(`Note: ${note}`);
    console.log(job.json ? JSON.stringify(results, null, 2) : renderText(content));
    if (job.html && charts) await writeFile(job.html, await renderHtml(content, results, charts.data, notes));
  } finally {
    progress.clear();
  }
}

/** A scenario brings its own limit, unless the job asks for a search or counts something else. */
function settingsOf(job: SimulateJob): Settings {
  const scenario = job.scenario && SCENARIOS[job.scenario];
  const { per = scenario?.per ?? '1m', unit = scenario?.unit ?? 'requests', burst } = job;
  const perMs = parseDuration(per, '--per');
  if (perMs < 1) throw invalid('--per', 'a millisecond or more', per);
  const keepsLimit =
    job.maxWait === undefined && unit === scenario?.unit && perMs === parseDuration(scenario.per);
  const limit = job.limit ?? (keepsLimit ? scenario.limit : undefined);
  return { limit, per, unit, burst, maxWaitMs: parseDuration(job.maxWait ?? DEFAULT_MAX_WAIT, '--max-wait') };
}

async function refuseToOverwrite(file: string, html: string): Promise<void> {
  const [input, output] = await Promise.all([file, html].map((path) => stat(path).catch(() => undefined)));
  if (input && input.ino === output?.ino && input.dev === output.dev) {
    throw invalid('--html', 'another file than the traffic', html);
  }
}

async function trafficOf(
  job: SimulateJob,
  file: string | undefined,
  { unit, limit, per }: Settings,
  progress: ProgressBar,
): Promise<Partial<ReadResult> & Pick<ReadResult, 'traffic' | 'unit'>> {
  const perMs = parseDuration(per);
  if (job.scenario) {
    const options = { unit, limit, perMs, seed: job.seed, price: pricer(job.prices) };
    return { traffic: scenarioTraffic(job.scenario, options), unit };
  }
  const size = file === undefined ? 0 : await sizeOf(file);
  const stream = file === undefined ? process.stdin : createReadStream(file);
  async function* bytes(): AsyncIterable<Uint8Array> {
    let read = 0;
    for await (const chunk of stream) {
      read += chunk.length;
      progress.show(`Reading, ${(read / 1e6).toFixed(0)} MB`, size > 0 ? read / size : undefined);
      yield chunk;
    }
  }
  try {
    const rowMs = job.rowCovers === undefined ? undefined : parseDuration(job.rowCovers);
    return await readTraffic(bytes(), { ...job, perMs, rowMs });
  } finally {
    stream.destroy();
  }
}

async function sizeOf(file: string): Promise<number> {
  const stats = await stat(file).catch((error: NodeJS.ErrnoException) => {
    throw error.code === 'ENOENT' ? badInput(`There is no file ${file}`) : error;
  });
  if (stats.isDirectory()) throw badInput(`${file} is a folder, not a file of traffic`);
  return stats.size;
}
