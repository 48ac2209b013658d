import type { Amounts, Plan } from '../../limits/plan.js';
import type { LimitStatus } from '../../limits/rule.js';
import {
  type CounterPage,
  type NumberedStep,
  reclaimRefundsOf,
  recordsLeases,
  type SharedCharge,
} from '../shared/backend.js';
import { boardOf } from '../shared/board.js';
import { behindLine, combine, denialBy, ruleDenial } from '../steps.js';
import type { Ask, Denial, Inspection, Note } from '../store.js';

type Parts = [numbers: Buffer, ...texts: Buffer[]];
/** The numbers come alone if there are no texts. */
export type RawReply = Parts | Buffer;

/** Reads a script call's answers, in the order of its steps. */
export class ScriptReply {
  readonly #view: DataView;
  readonly #parts: Parts;
  #offset = -8;

  constructor(reply: RawReply) {
    this.#parts = Array.isArray(reply) ? reply : [reply];
    const [numbers] = this.#parts;
    this.#view = new DataView(numbers.buffer, numbers.byteOffset, numbers.length);
  }

  number(): number {
    this.#offset += 8;
    return this.#view.getFloat64(this.#offset, true);
  }

  text(): string | undefined {
    const place = this.number();
    return place > 0 ? this.#parts[place]?.toString() : undefined;
  }

  answer({ step, serial }: NumberedStep): unknown {
    switch (step.op) {
      case 'take':
        return this.#decisions(step.plan, step.asks, serial);
      case 'inspect':
        return this.#inspection(step.plan, step.amounts);
      case 'post':
        return boardOf(JSON.parse(this.text() as string), this.number() === 1);
      case 'grant':
      case 'restore':
        return this.number() === 1;
      case 'adjust':
      case 'backUp':
        return this.#numbers(this.number());
      case 'counterPage':
      case 'namedCounters':
        return this.#counterPage();
      case 'claimNote':
      case 'readNote':
        return this.#note();
      default:
        return undefined;
    }
  }

  #numbers(count: number): number[] {
    const numbers = new Array<number>(count);
    for (let index = 0; index < count; index++) numbers[index] = this.number();
    return numbers;
  }

  #decisions(plan: Plan, asks: readonly Ask[], serial: number): (SharedCharge | Denial)[] {
    const generation = this.number();
    const decisions: (SharedCharge | Denial)[] = [];
    while (decisions.length < asks.length) {
      const ask = asks[decisions.length] as Ask;
      const { amounts, withStatus, mayRelease: released } = ask;
      const isGranted = this.number() === 1;
      if (!isGranted) {
        const denial = this.#denial(plan, amounts) ?? behindLine();
        if (withStatus) denial.statuses = this.#statuses(plan);
        decisions.push(denial);
        break;
      }
      const marks = this.#numbers(amounts.length);
      const lease = recordsLeases(plan) ? serial + decisions.length : 0;
      const statuses = withStatus ? this.#statuses(plan) : undefined;
      const reclaimRefunds = reclaimRefundsOf(plan, ask);
      decisions.push({
        allowed: true,
        amounts,
        marks,
        generation,
        lease,
        released,
        reclaimRefunds,
        statuses,
      });
    }
    return decisions;
  }

  #inspection(plan: Plan, amounts: Amounts | undefined): Inspection {
    const statuses = this.#statuses(plan);
    if (!amounts) return { statuses, denial: undefined };
    const isBehindLine = this.number() === 1;
    return { statuses, denial: this.#denial(plan, amounts) ?? (isBehindLine ? behindLine() : undefined) };
  }

  #denial({ rules, names }: Plan, amounts: Amounts): Denial | undefined {
    const pausedForMs = this.number();
    let denial =
      pausedForMs > 0 ? denialBy('pause', undefined, pausedForMs, pausedForMs, pausedForMs) : undefined;
    for (const [index, rule] of rules.entries()) {
      const wakeInMs = this.number();
      const leastWaitMs = this.number();
      if (wakeInMs === 0) continue;
      const own = ruleDenial(names[index] as string, rule, amounts[index] as number, wakeInMs, leastWaitMs);
      denial = denial ? combine(denial, own) : own;
    }
    return denial;
  }

  #statuses({ rules }: Plan): LimitStatus[] {
    return rules.map(({ kind }) => {
      const status: LimitStatus = { limit: this.number(), remaining: this.number(), resetMs: this.number() };
      if (kind !== 'budget') return status;
      status.spent = this.number();
      status.held = this.number();
      const credit = this.number();
      if (credit > 0) status.credit = credit;
      return status;
    });
  }

  #note(): Note | undefined {
    const text = this.text();
    return text ? { text: JSON.parse(text), expiresInMs: this.number() } : undefined;
  }

  #counterPage(): CounterPage {
    const counters = JSON.parse(`[${this.text()}]`);
    const cursor = this.text() as string;
    return { counters, next: cursor === '0' ? '' : cursor };
  }
}
