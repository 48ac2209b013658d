import type { Amounts, Plan } from '../../limits/plan.js';
import { type BackendContext, type Batch, type NumberedStep, reclaimRefundsOf } from '../shared/backend.js';
import { creditTag } from '../shared/format.js';
import { planJson } from './plan-json.js';
import { BASIC_OPS, KEY_PREFIX, OPS, OUTCOMES } from './protocol.js';

/** The settings come before the first batch: `leaseMs`, a test's time or NaN, and whether to check the eviction policy. */
const SETTINGS_LENGTH = 3;

/** The arguments of one script call: the keys, all the numbers as one string of bytes, the owner, and the other texts. */
export class ScriptRequest {
  hasBudget = false;
  #hasOnlyBasicOps = true;
  readonly #keys: string[] = [];
  readonly #numbers: number[] = new Array(SETTINGS_LENGTH).fill(0);
  /** Among the numbers, a text is given by its place here, counted from 1. */
  readonly #texts: string[] = [];
  /** The place of each plan's JSON among the texts. Many tenants have equal plans, which are sent once. */
  readonly #planPlaces = new Map<string, number>();
  readonly #periodsAtMs: number;

  /** `periodsAtMs` is the best guess at the server's time. */
  constructor(batches: readonly Batch[], periodsAtMs: number) {
    this.#periodsAtMs = periodsAtMs;
    const numbers = this.#numbers;
    for (const { id, steps } of batches) {
      this.#keys.push(KEY_PREFIX + id);
      // A batch starts with the position of the next, where the script goes on if this one fails.
      const start = numbers.push(0) - 1;
      for (const numbered of steps) this.#add(numbered);
      numbers[start] = 8 * numbers.length + 1;
    }
  }

  /** Whether the basic script of script.ts can serve it. */
  get isBasic(): boolean {
    return this.#hasOnlyBasicOps && !this.hasBudget;
  }

  #placeOf(plan: Plan): number {
    const json = planJson(plan, this.#periodsAtMs);
    let place = this.#planPlaces.get(json);
    if (!place) {
      place = this.#texts.push(json);
      this.#planPlaces.set(json, place);
      this.hasBudget ||= plan.hasBudget;
    }
    return place;
  }

  /** Every step starts with its code, its serial, its plan's place (0 for none) and two arguments, which may be 0. */
  #add({ step, serial }: NumberedStep): void {
    const numbers = this.#numbers;
    this.#hasOnlyBasicOps &&= BASIC_OPS.includes(step.op);
    numbers.push(OPS.indexOf(step.op) + 1, serial, 'plan' in step ? this.#placeOf(step.plan) : 0);
    switch (step.op) {
      case 'take':
        numbers.push(step.asks.length, step.line);
        for (const ask of step.asks) {
          numbers.push(...ask.amounts, ask.lateMs, Number(ask.withStatus), ask.mayRelease ? 1 : 0);
          this.#addRefunds(step.plan, reclaimRefundsOf(step.plan, ask));
        }
        break;
      case 'settle': {
        const { charge, feedback, actual } = step;
        const outcome = feedback ? OUTCOMES.indexOf(feedback.outcome ?? 'ok') + 1 : 0;
        numbers.push(
          charge.lease,
          charge.generation,
          charge.released ? 1 : 0,
          outcome,
          feedback?.latencyMs ?? 0,
        );
        numbers.push(...charge.amounts, ...charge.marks, ...actual);
        this.#addRefunds(step.plan, charge.reclaimRefunds);
        break;
      }
      case 'abandon':
      case 'renew':
        numbers.push(step.leases.length, 0);
        for (const lease of step.leases) numbers.push(lease);
        break;
      case 'inspect':
        if (step.amounts) numbers.push(1, step.line, ...step.amounts);
        else numbers.push(0, 0);
        break;
      case 'adjust':
        numbers.push(step.index + 1, step.values.length, ...step.values);
        break;
      case 'pause':
        numbers.push(step.durationMs, 0);
        break;
      case 'post': {
        const { id, line, text, status, keepMs } = step.post;
        numbers.push(this.#texts.push(JSON.stringify([id, line, text, status, keepMs, step.advances])), 0);
        break;
      }
      case 'grant': {
        const { unit, idHash, expiresMs, nanos } = step.grant;
        numbers.push(creditTag(unit), 0, idHash, expiresMs, nanos);
        break;
      }
      case 'restore':
        numbers.push(step.backup.length, 0);
        for (const number of step.backup) numbers.push(number);
        break;
      case 'count':
        numbers.push(step.increments.size, 0);
        for (const [name, increment] of step.increments)
          numbers.push(this.#texts.push(JSON.stringify(name)), increment);
        break;
      case 'counterPage':
        numbers.push(this.#texts.push(step.cursor || '0'), 0);
        break;
      case 'namedCounters':
        numbers.push(
          step.names.length,
          0,
          ...step.names.map((name) => this.#texts.push(JSON.stringify(name))),
        );
        break;
      case 'writeNote':
      case 'claimNote':
        numbers.push(step.keepMs(), this.#texts.push(JSON.stringify(step.text)));
        break;
      default:
        numbers.push(0, 0);
    }
  }

  #addRefunds({ hasBudget, rules }: Plan, refunds: Amounts | undefined): void {
    if (hasBudget)
      for (let index = 0; index < rules.length; index++) this.#numbers.push(refunds?.[index] ?? 0);
  }

  /** `isFirstBudget` asks for a look at the server's eviction policy. */
  toArguments({ owner, leaseMs, now }: BackendContext, isFirstBudget: boolean): (string | Buffer)[] {
    const numbers = this.#numbers;
    numbers[0] = leaseMs;
    numbers[1] = now?.() ?? Number.NaN;
    numbers[2] = Number(isFirstBudget);
    const bytes = Buffer.allocUnsafe(8 * numbers.length);
    for (let index = 0; index < numbers.length; index++)
      bytes.writeDoubleLE(numbers[index] as number, 8 * index);
    return [String(this.#keys.length), ...this.#keys, bytes, String(owner), ...this.#texts];
  }
}
