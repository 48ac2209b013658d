import { costOf, unpricedModels } from '../ai/cost/cost.js';
import { maxCostOf } from '../ai/cost/hold.js';
import { readRequest } from '../ai/protocol/request.js';
import type { AiRequest, Dialect } from '../ai/protocol/types.js';
import { usageOf } from '../ai/protocol/usage.js';
import type { Member, Router } from '../ai/upstream/router.js';
import { readTarget } from '../ai/upstream/target.js';
import { badInput } from '../errors.js';
import { counted, printable, quoted } from '../wording.js';
import type { Input } from './input.js';
import type { BatchRequest } from './prompt.js';
import { fingerprint, idHash, type RowEstimate, RowTable } from './row-table.js';

/** What reading the whole input has found. */
export interface CheckedInput {
  readonly table: RowTable;
  /** The upstreams that some row may go to, each with the API of the first such row. */
  readonly upstreams: ReadonlyMap<string, Dialect>;
  /** The first model that has no price at an upstream that it may go to. */
  readonly unpricedModel: string | undefined;
  /** Warnings of what is allowed, but may be a mistake. */
  readonly notes: readonly string[];
}

/** How long an answer is taken to be, before any has come. */
export const LIKELY_OUTPUT_TOKENS = 256;
const MAX_PROBLEMS_SHOWN = 10;
const LONGEST_PROBLEM = 300;

/** Reads every row before any is sent. It throws one error that lists the bad rows by their lines. */
export async function checkInput(
  input: Input,
  router: Router,
  nowMs: number,
  onRows: (count: number) => void,
): Promise<CheckedInput> {
  const table = new RowTable();
  const upstreams = new Map<string, Dialect>();
  const problems: string[] = [];
  let badRows = 0;
  const blank = { rows: 0, firstLine: 0 };
  let unpricedModel: string | undefined;

  /** In a pool, the likely cost is the first member's, and the greatest cost is the most expensive member's. */
  function estimateOf(request: AiRequest, members: readonly Member[]): RowEstimate {
    const { inputTokens } = request.estimate;
    const outputTokens = Math.min(request.outputCap ?? Infinity, LIKELY_OUTPUT_TOKENS) * request.choices;
    const estimate = { inputTokens, likelyUsd: 0, maxUsd: 0 };
    for (const { upstream, names } of members) {
      if (!upstreams.has(upstream.name)) upstreams.set(upstream.name, request.dialect);
      if (request.metering === 'free' || !names) continue;
      const price = upstream.prices.find(upstream.origin, upstream.pricedAs(names), nowMs);
      unpricedModel ??= price ? unpricedModels(price, request)[0] : names.model;
      if (!price) continue;
      estimate.likelyUsd ||= costOf(
        price,
        usageOf({ inputTokens, outputTokens, ...request.extras.units?.likely }),
      );
      estimate.maxUsd = Math.max(estimate.maxUsd, maxCostOf(price, request));
    }
    return estimate;
  }

  /** Adds a row to the table, or returns what is wrong with it. */
  function add(line: number, customId: string, sent: BatchRequest): string | undefined {
    const id = idHash(customId);
    const earlier = table.indexOf(id);
    if (earlier >= 0) {
      const hint =
        input.idColumn === 'custom_id'
          ? ''
          : '. Choose another --id-column, or number the rows with --no-id-column';
      return `its id ${quoted(customId)} is also that of line ${table.lineOf(earlier)}${hint}`;
    }
    const request = readRequest({ method: 'POST', url: sent.path, headers: {}, body: sent.body });
    const problem = requestProblem(request, sent.path);
    if (problem) return problem;
    const { members } = router.route(request);
    if (members.length === 0) return `no upstream serves the model ${quoted(request.model ?? '')}`;
    table.add(id, fingerprint(sent.content), line, estimateOf(request, members));
    return undefined;
  }

  try {
    for await (const rows of input.rows()) {
      for (const row of rows) {
        const problem = row.problem === undefined ? add(row.line, row.id, row.request) : row.problem;
        if (problem !== undefined && badRows++ < MAX_PROBLEMS_SHOWN)
          problems.push(`${input.path}, line ${row.line}: ${problem}`);
        if (row.problem === undefined && row.isBlank && blank.rows++ === 0) blank.firstLine = row.line;
      }
      onRows(table.size);
    }
  } catch (error) {
    // The readers of text know a line's number, but not its file's name.
    const { message } = error as Error;
    throw message.includes(input.path) ? error : badInput(`${input.path}: ${message}`);
  }
  if (badRows > 0) {
    const more = badRows > problems.length ? ['…'] : [];
    throw badInput(
      [`Nothing was sent, because ${counted(badRows, 'row')} cannot be used.`, ...problems, ...more].join(
        '\n',
      ),
    );
  }
  if (table.size === 0) throw badInput(`${input.path} has no rows`);
  const notes = [
    input.titleLines > 0 &&
      `The header of ${input.path} is on line ${input.titleLines + 1}. What is above it is passed over.`,
    blank.rows > 0 &&
      `The prompt's columns are empty in ${counted(blank.rows, 'row')}, first on line ${blank.firstLine}. Such a row is sent all the same.`,
  ].filter((note) => note !== false);
  return { table, upstreams, unpricedModel, notes };
}

function requestProblem({ metering, problem, stream, extras }: AiRequest, path: string): string | undefined {
  if (problem !== undefined)
    return problem.charAt(0).toLowerCase() + printable(problem.slice(1), LONGEST_PROBLEM);
  if (metering === 'unmetered' || readTarget(path) === undefined)
    return `its "url" must be the path of an API that runs a model, such as "/v1/chat/completions", and is ${quoted(path)}`;
  if (stream) return 'it asks for a stream, and a result is one whole answer. Remove "stream"';
  return extras.background
    ? 'it asks for a background answer, which nobody would collect. Remove "background"'
    : undefined;
}
