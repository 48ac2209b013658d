// One limit, in the terms of the IETF's RateLimit fields (draft 10), which take only ASCII and whole numbers.
import type { Limits } from '../limits/plan.js';
import type { Limit, LimitStatus } from '../limits/rule.js';

const LARGEST_INTEGER = 999_999_999_999_999;
/** In a window shorter than this, whole seconds are too coarse to pace by. */
const SHORT_WINDOW_MS = 10_000;
const utf8 = new TextEncoder();

/** Percent-encodes all that a structured string cannot hold as it is. */
function headerText(text: string): string {
  return text.replace(/[^ -~]+|["%\\]/g, (run) =>
    Array.from(utf8.encode(run), (byte) => `%${byte.toString(16).padStart(2, '0').toUpperCase()}`).join(''),
  );
}

export class Policy {
  readonly name: string;
  readonly limit: Limit;
  /** The name as a header can carry it. */
  readonly label: string;
  /** Dollars are stated in millionths, or most calls would cost nothing. */
  readonly #scale: number;
  readonly #isPaced: boolean;
  #policyItemFor = { size: 0, label: '' };
  #policyItem = '';

  constructor(name: string, limit: Limit) {
    this.name = name;
    this.limit = limit;
    this.label = headerText(name);
    this.#scale = limit.unit === 'usd' ? 1e6 : 1;
    this.#isPaced = limit.kind === 'leakyBucket' || limit.kind === 'adaptive';
  }

  /** Rounded down, so that no more is promised than there is. */
  count(amount: number): number {
    return Math.min(LARGEST_INTEGER, Math.floor(amount * this.#scale + 1e-6));
  }

  /** Its item in `RateLimit-Policy`, which is kept because it seldom changes. */
  policyItem(label: string, { limit: size }: LimitStatus): string {
    if (size !== this.#policyItemFor.size || label !== this.#policyItemFor.label) {
      this.#policyItemFor = { size, label };
      this.#policyItem = `"${label}";q=${this.#quota(size)}${this.#window(size)}${this.#unit()};tokenweir-algorithm="${this.limit.kind}"`;
    }
    return this.#policyItem;
  }

  /** A paced limit lets nothing by until the calls before have drained. */
  remaining({ remaining, resetMs }: LimitStatus): number {
    return this.#isPaced && resetMs > 0 ? 0 : this.count(remaining);
  }

  /** Its item in `RateLimit`. If it has refused, `t` is no later than `Retry-After`, as the draft asks. */
  state(label: string, status: LimitStatus, retryAfterMs = Infinity): string {
    const left = `"${label}";r=${Math.min(this.remaining(status), this.#quota(status.limit))}`;
    if (this.limit.perMs === undefined) return left;
    const { resetMs } = status;
    const needsExact = retryAfterMs < resetMs || this.#windowMs(status.limit) < SHORT_WINDOW_MS;
    const exact = needsExact ? `;tokenweir-reset-ms=${whole(resetMs)}` : '';
    return `${left};t=${whole(Math.min(resetMs, retryAfterMs) / 1000)}${exact}`;
  }

  /** The most that can go at once: a token bucket's burst, and a single request where they are paced. */
  #quota(size: number): number {
    return this.#isPaced && this.limit.unit === 'requests' ? 1 : Math.max(1, this.count(size));
  }

  /** A bucket's window is the time in which its quota flows back. */
  #windowMs(size: number): number {
    const { kind, limit, perMs = 0 } = this.limit;
    if (!this.#isPaced && kind !== 'tokenBucket') return perMs;
    return (perMs * this.#quota(size)) / ((this.#isPaced ? size : limit) * this.#scale);
  }

  #window(size: number): string {
    if (this.limit.perMs === undefined) return '';
    const ms = Math.max(1, whole(this.#windowMs(size)));
    return `;w=${whole(ms / 1000)}${ms % 1000 === 0 ? '' : `;tokenweir-window-ms=${ms}`}`;
  }

  #unit(): string {
    const { unit } = this.limit;
    if (unit === undefined) return ';qu="concurrent-requests"';
    if (unit === 'requests') return '';
    return `;tokenweir-unit="${unit === 'usd' ? 'micro-usd' : headerText(unit)}"`;
  }
}

const policiesByLimits = new WeakMap<Limits, readonly Policy[]>();

export function policiesOf(limits: Limits): readonly Policy[] {
  let policies = policiesByLimits.get(limits);
  if (!policies) {
    policies = Object.entries(limits).map(([name, limit]) => new Policy(name, limit));
    policiesByLimits.set(limits, policies);
  }
  return policies;
}

/**
 * Whether a lease under these limits stays open until its response ends. Slots and holds last until then, `adaptive`
 * learns from the response, and units other than requests may yet be refunded.
 */
export function staysOpen(policies: readonly Policy[]): boolean {
  return policies.some(
    ({ limit: { kind, unit } }) => unit !== 'requests' || kind === 'budget' || kind === 'adaptive',
  );
}

/** Rounds a time up, unless all that it has over a whole number is floating-point error. */
function whole(time: number): number {
  return Math.min(LARGEST_INTEGER, Math.ceil(time - 1e-6));
}
