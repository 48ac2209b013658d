import { setTimeout as sleep } from 'node:timers/promises';
import type { Dispatcher } from 'undici';
import type { CallRecord, HealthChange, Placement, Scope } from '../../ai/gateway.js';
import type { Ledger } from '../../stores/store.js';
import type { Config } from '../config/schema.js';
import { type Log, logTime } from '../report/log.js';
import { rest, slices } from '../report/slices.js';
import { budgetAlert, outageAlert } from './messages.js';
import { Outbox } from './outbox.js';
import { sendToWebhook } from './webhook.js';

interface Services {
  readonly ledger: Ledger;
  readonly dispatcher: Dispatcher;
  readonly log: Log;
  warn(message: string): void;
}

interface Recipient {
  /** Its position in the file's `alerts`, from 1. The log gives this in place of its URL, which is a secret. */
  readonly number: number;
  readonly percents: readonly number[];
  readonly outbox: Outbox;
}

interface UsedScope {
  readonly scope: Scope;
  /** The names of its budgets that have refused a call. */
  readonly refusingBudgets: Set<string>;
}

const READS_PER_SLICE = 12;
/** Reading many budgets takes long. After this time, the alerts found so far are sent without waiting for the rest. */
const LONGEST_READ_WAIT_MS = 1000;
const CLOSE_TIMEOUT_MS = 3000;

/** Notices what the file's `alerts` ask about. A call only marks its budgets, which are read later, in `tick`. */
export class Alerts {
  readonly #services: Services;
  /** By the webhook's URL. */
  #recipients = new Map<string, Recipient>();
  #watchesBudgets = false;
  /** The scopes whose budgets have been charged or have refused a call since they were last read, by key. */
  #used = new Map<string, UsedScope>();
  #reading: Promise<void> | undefined;

  constructor(services: Services) {
    this.#services = services;
  }

  /** Entries with one URL are merged, so that it hears of nothing twice. */
  configure(alerts: Config['alerts']): void {
    const recipients = new Map<string, Recipient>();
    for (const [index, { at, webhook }] of alerts.entries()) {
      const earlier = recipients.get(webhook);
      const outbox = (earlier ?? this.#recipients.get(webhook))?.outbox ?? this.#outboxFor(webhook);
      recipients.set(webhook, {
        number: earlier?.number ?? index + 1,
        percents: [...(earlier?.percents ?? []), ...at],
        outbox,
      });
    }
    this.#recipients = recipients;
    this.#watchesBudgets = alerts.some(({ at }) => at.length > 0);
  }

  #outboxFor(url: string): Outbox {
    const { ledger, dispatcher, log, warn } = this.#services;
    const number = (): number | undefined => this.#recipients.get(url)?.number;
    return new Outbox(ledger, url, {
      send: (text) => sendToWebhook(dispatcher, url, text),
      onQueued: (text) =>
        log({ level: 'info', time: logTime(Date.now()), alert: number(), text, msg: 'alert' }),
      onFailure: (reason) => warn(`alert ${number()} was not delivered, and will be sent again: ${reason}`),
    });
  }

  /** Hears of a call that was charged, or refused for a budget. */
  noteUse({ ownScopes, destinations }: Placement, { budgetScope, limitedBy = '' }: CallRecord): void {
    if (!this.#watchesBudgets) return;
    for (const scope of [...ownScopes, ...destinations.flatMap(({ scopes }) => scopes)]) {
      if (scope.budgets.isOpen) continue;
      const { refusingBudgets } = this.#mark(scope);
      if (scope.budgets.scope === budgetScope) refusingBudgets.add(limitedBy);
    }
  }

  #mark(scope: Scope): UsedScope {
    const used = this.#used.get(scope.budgets.key) ?? { scope, refusingBudgets: new Set() };
    this.#used.set(scope.budgets.key, used);
    return used;
  }

  noteHealth(change: HealthChange): void {
    const alert = outageAlert(change, Date.now());
    if (alert) for (const { outbox } of this.#recipients.values()) outbox.add(alert);
  }

  /** Called every second. It never rejects, and a slow webhook holds up no other. */
  async tick(): Promise<void> {
    this.#reading ??= this.#readBudgets().finally(() => {
      this.#reading = undefined;
    });
    await Promise.race([this.#reading, sleep(LONGEST_READ_WAIT_MS, undefined, { ref: false })]);
    await Promise.all(Array.from(this.#recipients.values(), ({ outbox }) => outbox.flush()));
  }

  /** Gives the alerts of the last calls a little time to leave. */
  async close(): Promise<void> {
    const timer = new AbortController();
    // The first tick may only join one that is under way.
    await Promise.race([this.tick().then(() => this.tick()), sleep(CLOSE_TIMEOUT_MS, undefined, timer)]);
    timer.abort();
  }

  async #readBudgets(): Promise<void> {
    const used = this.#used;
    this.#used = new Map();
    for await (const slice of slices(used.values(), READS_PER_SLICE, rest))
      await Promise.all(slice.map((each) => this.#read(each)));
  }

  async #read({ scope, refusingBudgets }: UsedScope): Promise<void> {
    try {
      for (const budget of await scope.budgets.inspect()) {
        const reading = { scope, budget, hasRefused: refusingBudgets.has(budget.name), atMs: Date.now() };
        for (const { percents, outbox } of this.#recipients.values()) {
          const alert = budgetAlert(reading, percents);
          if (alert) outbox.add(alert);
        }
      }
    } catch {
      // The store is down, so the next tick tries again.
      const marked = this.#mark(scope);
      for (const name of refusingBudgets) marked.refusingBudgets.add(name);
    }
  }
}
