import { existsSync, statSync } from 'node:fs';
import { basename, dirname, resolve } from 'node:path';
import type { Dispatcher } from 'undici';
import type { Router } from '../ai/upstream/router.js';
import { badInput } from '../errors.js';
import type { Config } from '../gateway/config/schema.js';
import { UpstreamDispatcher } from '../gateway/dispatcher.js';
import { routerOf } from '../gateway/registry/upstreams.js';
import { onAbort } from '../queue/aborts.js';
import { openStore } from '../stores/open.js';
import type { Clock } from '../time/clock.js';
import { systemClock } from '../time/system-clock.js';
import { count, counted, quoted } from '../wording.js';
import { type CheckedInput, checkInput } from './check.js';
import { writeCsv } from './csv.js';
import { Input } from './input.js';
import { Job } from './job.js';
import { Journal, journalPathOf } from './journal.js';
import type { BatchOptions } from './options.js';
import { dollars, Progress, type Terminal } from './progress.js';
import { type BatchRequest, type ModelHost, Prompt } from './prompt.js';
import { dryRunText, noPriceText, stopText, summaryText } from './report.js';
import { errorsPathOf, Results } from './results.js';
import { fingerprint, RowState, type RowTable } from './row-table.js';
import { Sender } from './sender.js';
import { readConfig, withKeys } from './upstreams.js';

/** What a job takes from its process. Tests give their own. */
export interface BatchContext {
  readonly stdout: Terminal;
  readonly stderr: Terminal;
  readonly env: NodeJS.ProcessEnv;
  /** Called just before the first row is sent. The job stops cleanly when the signal aborts. */
  interruption(): AbortSignal;
  readonly clock?: Clock;
  readonly dispatcher?: Pick<Dispatcher, 'dispatch'>;
}

const INTERRUPTED_EXIT_CODE = 130;

/** Does what `tokenweir batch` was asked, and returns the exit code. It throws only before anything is sent, or for the CSV. */
export async function runBatch(options: BatchOptions, context: BatchContext): Promise<number> {
  const { stdout, stderr, env, clock = systemClock } = context;
  const { out, csv, budget, dryRun } = options;
  checkPaths(options);
  const config = await readConfig(options);
  const router = routerOf(config);
  const hasPrompt = (options.prompt ?? options.promptFile) !== undefined;
  const prompt = hasPrompt ? new Prompt(options, (model) => hostOf(model, router)) : undefined;
  const input = new Input(options, prompt);
  const progress = new Progress(stderr, clock);
  const results = out === undefined ? undefined : new Results(out, prompt?.settings ?? '');
  let journal: Journal | undefined;
  try {
    const checked = await checkInput(input, router, clock.now(), (rows) => progress.checking(rows));
    for (const note of checked.notes) progress.note(note);
    if (dryRun || !results) {
      await results?.readInto(checked.table, input.path);
      progress.end();
      stdout.write(`${dryRunText(checked, await firstRequest(input, checked.table), options)}\n`);
      return 0;
    }
    if (budget !== undefined && checked.unpricedModel !== undefined)
      throw badInput(`--budget cannot be kept. ${noPriceText(checked.unpricedModel, options)}`);
    const keyed = withKeys(config, checked.upstreams, options.keyEnv, env);
    const addresses = Array.from(config.upstreams.values(), ({ url }) => url.href);
    journal = new Journal(results.path, fingerprint(addresses.join(' ')));
    await results.readInto(checked.table, input.path);
    if (csv !== undefined) journal.claim(csv);
    return await sendRows({
      options,
      context,
      clock,
      config: keyed,
      input,
      checked,
      results,
      journal,
      progress,
    });
  } finally {
    progress.end();
    results?.close();
    journal?.close();
    input.close();
  }
}

interface PreparedJob {
  readonly options: BatchOptions;
  readonly context: BatchContext;
  readonly clock: Clock;
  readonly config: Config;
  readonly input: Input;
  readonly checked: CheckedInput;
  readonly results: Results;
  readonly journal: Journal;
  readonly progress: Progress;
}

async function sendRows(prepared: PreparedJob): Promise<number> {
  const { options, context, clock, config, input, checked, results, journal, progress } = prepared;
  const { table } = checked;
  const startedAtMs = clock.steadyNow();
  const warn = (message: string): void => progress.note(`tokenweir: ${message}`);
  const store = await openStore(config.store, config.folder, { onWarning: warn });
  const ownDispatcher = new UpstreamDispatcher(() => config.upstreams);
  const sender = new Sender({
    config,
    store,
    clock,
    dispatcher: context.dispatcher ?? ownDispatcher,
    budgetUsd: options.budget === undefined ? undefined : options.budget - journal.spentUsd,
    tag: options.upstream === undefined ? basename(input.path) : undefined,
    warn,
  });
  const job = new Job({ input, table, results, journal, sender, clock });
  try {
    results.startRun();
    if (job.answered > 0 && job.answered < table.size)
      progress.note(`Going on from ${count(job.answered)} of ${counted(table.size, 'row')}.`);
    if (journal.abandonedUsd > 0)
      progress.note(
        `The last run was cut off. Its open calls count as ${dollars(journal.abandonedUsd)}, the most that they can have cost.`,
      );
    onAbort(context.interruption(), () => {
      job.stop({ kind: 'interrupted' });
      progress.note(
        `Letting ${counted(sender.openCalls.count, 'open call')} finish. Press Ctrl-C again to stop at once.`,
      );
    });
    progress.follow(() => ({
      rows: table.size,
      answered: job.answered,
      failed: job.failed,
      openCalls: sender.openCalls.count,
      usd:
        checked.unpricedModel === undefined
          ? { spent: journal.spentUsd, projected: journal.spentUsd + job.leftUsd }
          : undefined,
      line: sender.line,
      isStopping: job.stopped !== undefined,
    }));
    await job.run();
  } finally {
    progress.end();
    await ownDispatcher.destroy();
    await store.close();
  }

  const { stopped } = job;
  const isComplete = job.answered === table.size;
  const outcome = {
    job,
    checked,
    results,
    spentUsd: journal.spentUsd,
    elapsedMs: clock.steadyNow() - startedAtMs,
  };
  context.stdout.write(`${summaryText(outcome)}\n`);
  if (stopped && !isComplete) context.stderr.write(`${stopText(stopped, outcome, options)}\n`);
  if (options.csv !== undefined && stopped?.kind !== 'error')
    await writeCsv(options.csv, input, table, results);
  return isComplete ? 0 : stopped?.kind === 'interrupted' ? INTERRUPTED_EXIT_CODE : 1;
}

function checkPaths({ input, out, csv }: BatchOptions): void {
  if (out === undefined) return;
  if (/\.[ct]sv$/i.test(out))
    throw badInput(
      `--out is written as JSON Lines. For a CSV file too, give --out results.jsonl --csv ${out}`,
    );
  const paths = [input, out, errorsPathOf(out), journalPathOf(out), ...(csv === undefined ? [] : [csv])];
  for (const path of paths.slice(1)) {
    if (!existsSync(dirname(path))) throw badInput(`There is no folder ${dirname(path)} to write ${path} in`);
    if (statSync(path, { throwIfNoEntry: false })?.isFile() === false)
      throw badInput(`${path} must be a file, and not a folder, a device or a pipe`);
  }
  const twice = paths.find((path, at) =>
    paths.slice(0, at).some((other) => resolve(other) === resolve(path)),
  );
  if (twice !== undefined)
    throw badInput(`${twice} would be overwritten. The input, --out and --csv must be different files`);
}

/** The model's name suggests its API, so that Claude goes to Anthropic even if the upstreams list no models. */
function hostOf(model: string, router: Router): ModelHost {
  const [member] = router.route({ model, dialect: /claude/i.test(model) ? 'anthropic' : 'openai' }).members;
  if (!member) throw badInput(`No upstream serves the model ${quoted(model)}`);
  return { type: member.upstream.type, model: member.names?.model ?? model };
}

async function firstRequest(input: Input, table: RowTable): Promise<BatchRequest | undefined> {
  let index = 0;
  for await (const rows of input.rows()) {
    for (const row of rows)
      if (table.stateOf(index++) !== RowState.answered && row.problem === undefined) return row.request;
  }
  return undefined;
}
