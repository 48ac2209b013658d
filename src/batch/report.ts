// What the command says in a dry run, and after a job.

import { count, counted, printable, quoted } from '../wording.js';
import { type CheckedInput, LIKELY_OUTPUT_TOKENS } from './check.js';
import { FAILURES_TO_STOP, type Job, type StopReason } from './job.js';
import type { BatchOptions } from './options.js';
import { dollars, timeText } from './progress.js';
import type { BatchRequest } from './prompt.js';
import type { Results } from './results.js';
import { JOB_BUDGET, type Reply } from './sender.js';

const LONGEST_ERROR = 300;

/** The cost is an estimate, and the last row is sent only if the most that it can cost still fits. */
function enoughBudgetUsd(likelyUsd: number, largestHoldUsd: number): number {
  return 1.1 * (likelyUsd + largestHoldUsd);
}

export function noPriceText(model: string, { upstream }: BatchOptions): string {
  const remedy =
    upstream === undefined
      ? "Give it under the upstream's `prices` in the gateway's file"
      : `Give its dollars per million tokens of input and output, as in --price ${printable(model)}=0.4/1.6, or name the --provider whose prices apply`;
  return `The model ${quoted(model)} has no known price at this upstream. ${remedy}`;
}

export function dryRunText(
  { table, unpricedModel }: CheckedInput,
  first: BatchRequest | undefined,
  options: BatchOptions,
): string {
  const { rows, inputTokens, likelyUsd, maxUsd, largestHoldUsd } = table.totals('unanswered');
  const { budget } = options;
  const lines = [
    `Rows           ${count(table.size)}${rows < table.size ? `, of which ${count(rows)} have no answer yet` : ''}`,
    `Input tokens   about ${count(Math.round(inputTokens))}`,
  ];
  if (unpricedModel === undefined) {
    lines.push(
      `Likely cost    ${dollars(likelyUsd)}, if an answer is ${LIKELY_OUTPUT_TOKENS} tokens, or its cap where that is less`,
      `Greatest cost  ${dollars(maxUsd)}, if every answer is as long as it may be`,
    );
    if (budget !== undefined && budget < Math.min(maxUsd, likelyUsd + largestHoldUsd))
      lines.push(`Budget         ${dollars(budget)}, which will probably stop the job before its end`);
  } else {
    lines.push(`Cost           Not known. ${noPriceText(unpricedModel, options)}.`);
  }
  if (first)
    lines.push('', 'First request', `POST ${first.path}`, JSON.stringify(JSON.parse(first.body), null, 2));
  return [...lines, '', 'Nothing was sent.'].join('\n');
}

export interface JobOutcome {
  readonly job: Job;
  readonly checked: CheckedInput;
  readonly results: Results;
  readonly spentUsd: number;
  readonly elapsedMs: number;
}

export function summaryText({ job, checked, results, spentUsd, elapsedMs }: JobOutcome): string {
  const { table, unpricedModel } = checked;
  const { answered, failed, cutShort, firstFailure, stopped } = job;
  const share =
    answered === table.size
      ? counted(answered, 'row')
      : `${count(answered)} of ${counted(table.size, 'row')}`;
  const cost = unpricedModel === undefined ? ` The job has cost ${dollars(spentUsd)}.` : '';
  return [
    `${results.path} has answers to ${share}.${cost} This run took ${timeText(elapsedMs)}.`,
    cutShort > 0 &&
      `${counted(cutShort, 'answer')} of this run reached the cap on tokens, and may be cut short.`,
    firstFailure &&
      `${counted(failed, 'row')} failed: see ${results.errorsPath}.${stopped ? '' : ` The same command tries ${failed > 1 ? 'them' : 'it'} again.`}`,
    firstFailure && stopped?.kind !== 'failingAlike' && `The first error was ${errorText(firstFailure)}`,
  ]
    .filter(Boolean)
    .join('\n');
}

export function stopText(
  stop: StopReason,
  { job, checked, spentUsd }: JobOutcome,
  { budget }: BatchOptions,
): string {
  switch (stop.kind) {
    case 'interrupted':
      return 'Stopped. The same command goes on from here.';
    case 'error':
      return `${stop.error instanceof Error ? stop.error.message : stop.error}. When that is mended, the same command goes on from here.`;
    case 'failingAlike': {
      const hint =
        stop.reply.cause === 'badKey'
          ? "\nThe key comes from the provider's usual variable, from --key-env, or from the gateway's file."
          : '';
      return `Stopped early, because ${FAILURES_TO_STOP} rows failed alike, with ${errorText(stop.reply)}${hint}`;
    }
    case 'budget': {
      const { rows, maxUsd, largestHoldUsd } = checked.table.totals('unanswered');
      const finishing = `Finishing the ${counted(rows, 'row')} left would cost about ${dollars(job.leftUsd)} more, and at most ${dollars(maxUsd)}.`;
      if (stop.reply.record.limitedBy !== JOB_BUDGET)
        return `Stopped at a budget in the gateway's file. ${stop.reply.error?.message}\n${finishing}`;
      return `Stopped at the budget of ${dollars(budget ?? 0)}: what is left of it does not cover the most that the next row can cost.\n${finishing} To go on, raise --budget. About ${dollars(enoughBudgetUsd(spentUsd + job.leftUsd, largestHoldUsd))} should be enough.`;
    }
  }
}

function errorText({ record, error }: Reply): string {
  return `${record.status} ${printable(error?.code ?? '')}: ${printable(error?.message ?? '', LONGEST_ERROR)}`;
}
