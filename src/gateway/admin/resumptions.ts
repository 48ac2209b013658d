import type { Ledger } from '../../stores/store.js';

type Resume = (upstream: string, model: string | undefined) => Promise<unknown>;

const COUNTER_SET = 'resumptions';

/**
 * Passes `POST /admin/resume` on to every gateway. Each must act for itself, since each knows only the models that it has
 * called, and whether its own key was refused. The store counts the requests, and a gateway resumes when a count has risen.
 */
export class Resumptions {
  readonly #ledger: Ledger;
  readonly #resume: Resume;
  /** `undefined` until the first reading, whose requests are from before this process. */
  #counts: ReadonlyMap<string, number> | undefined;

  constructor(ledger: Ledger, resume: Resume) {
    this.#ledger = ledger;
    this.#resume = resume;
  }

  /** Rejects, with nothing done, if the store is down. */
  async announce(upstream: string, model: string | undefined): Promise<void> {
    await this.follow();
    await this.#ledger.count(COUNTER_SET, new Map([[JSON.stringify({ upstream, model }), 1]]));
    await this.follow();
  }

  async follow(): Promise<void> {
    const counts = await this.#ledger.counters(COUNTER_SET);
    const former = this.#counts ?? counts;
    this.#counts = counts;
    for (const [name, count] of counts) {
      const { upstream, model } = JSON.parse(name) as { upstream: string; model?: string };
      if (count > (former.get(name) ?? 0)) await this.#resume(upstream, model);
    }
  }
}
