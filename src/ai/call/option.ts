import { CostEstimate, type Fit } from '../cost/estimate.js';
import type { Refusal } from '../protocol/refusal.js';
import type { Rollback, Tolerance } from '../protocol/tolerance.js';
import type { AiRequest } from '../protocol/types.js';
import { EndpointGate, HealthGate } from '../schedule/endpoint-gate.js';
import { isLate } from '../schedule/forecast.js';
import type { Candidate, Gate } from '../schedule/gate.js';
import {
  isOverBudget,
  type OverBudget,
  storeFailed,
  unknownCost,
  waitTooLong,
} from '../schedule/refusals.js';
import { passesInOutage } from '../schedule/reservation.js';
import { ScopeGate } from '../schedule/scope.js';
import type { Health } from '../upstream/health.js';
import type { CachedPrompt } from '../upstream/prompt-cache.js';
import { fitsAny } from '../upstream/upstream.js';
import type { Call } from './call.js';
import type { Destination, Policy } from './types.js';

/** A destination as one call sees it: the endpoint behind it, what the call would cost there, and its gates. */
export interface Option extends Candidate {
  readonly destination: Destination;
  /** The request as it would be sent there. */
  readonly request: AiRequest;
  readonly health: Health;
  readonly history: DestinationHistory;
  /** Which changes may be made to the request. */
  readonly tolerance: Tolerance;
}

/** What has happened to one call at one destination. */
export interface DestinationHistory {
  retries: number;
  /** In steady time: when its backoff ends. */
  notBeforeMs: number;
  /** Whether its latest attempt there failed by the provider's fault, or left it no more retries there. */
  hasFailed: boolean;
  isRuledOut: boolean;
  /** How its hold was made to fit a budget. */
  fit?: Fit;
  /** Which of our changes to the request are left out, since the provider refused them. */
  rollback?: Rollback | undefined;
}

/** A fallback is preferred only to an upstream that cannot take the call. */
const FALLBACK_PREFERENCE = 1e-9;

/**
 * Makes the call's option for one destination. The caller must release the option's endpoint. The call's history at
 * that destination is carried over from its `former` options.
 */
export function optionAt(
  call: Call,
  destination: Destination,
  cached: CachedPrompt | undefined,
  former: readonly Option[],
): Option {
  const { payload, placement, services } = call;
  const { member, account, names, scopes, prices, maxOutputTokens } = destination;
  const same = former.find(
    (option) =>
      option.destination.member?.upstream.name === member?.upstream.name &&
      option.request.model === names?.deployment,
  );
  const history = same?.history ?? { retries: 0, notBeforeMs: 0, hasFailed: false, isRuledOut: false };
  const isPoll = payload.request.polls !== undefined;
  const endpoint = services.endpoints.acquire(account, names?.deployment, payload.request);
  const health = endpoint.healthAt(account.origin);
  if (member && !isPoll) member.endpoint = endpoint;
  const { fit, rollback } = history;
  const tolerance = rollback?.tolerance ?? endpoint.tolerance;
  const cap = fit?.outputCap ?? placement.policy.defaultMaxTokens ?? Infinity;
  const request = payload.requestFor(destination, cap < tolerance.capsBelow ? cap : undefined);
  const isPriced = request.metering === 'metered' || isPoll;
  const pricedAs = names && isPriced ? (member?.upstream.pricedAs(names) ?? names.model) : undefined;
  const price =
    pricedAs === undefined ? undefined : prices.find(account.origin, pricedAs, services.clock.now());
  const cachedTokens = cached?.endpointKey === endpoint.key ? cached.cachedTokens : 0;
  const budgets: Gate[] =
    request.metering === 'free' ? [] : placement.ownScopes.concat(scopes).map(({ budgets }) => budgets);
  const storedTokens = services.sizes.of(request);
  return {
    destination,
    request,
    health,
    history,
    tolerance,
    endpoint,
    renewalWaitMs: placement.policy.renewalWaitMs,
    estimate: new CostEstimate(request, price, {
      history: endpoint.billing,
      cachedTokens,
      isPooled: placement.destinations.length > 1,
      storedTokens,
      maxOutputTokens,
      fit,
    }),
    gates: budgets.concat(
      scopes.map(({ rates }) => rates),
      new HealthGate(health),
      new EndpointGate(endpoint),
    ),
    preference: member?.isFallback ? asFallback : asMember,
  };
}

function asMember(this: Option): number {
  return this.health.preference * this.endpoint.preference;
}

function asFallback(this: Option): number {
  return Math.min(FALLBACK_PREFERENCE, asMember.call(this));
}

/** A copy of the option that must pass these gates instead of its own. */
export function withGates(option: Option, gates: readonly Gate[], preference = option.preference): Option {
  return { ...option, gates, preference };
}

/** The option's gates that hold money. */
export function budgetsOf({ gates }: Option): ScopeGate[] {
  return gates.filter(
    (gate): gate is ScopeGate => gate instanceof ScopeGate && gate.kind === 'budgets' && !gate.isOpen,
  );
}

/** Why the call can never go to this destination, as far as that is known without asking the store. */
export function immediateRefusal(option: Option, entryGates: readonly Gate[]): Refusal | undefined {
  const { destination, estimate, request, gates } = option;
  const unpriced = estimate.unpricedModels.filter((model) => !allowsUnpriced(destination, model));
  if (!destination.allowsUnmetered && (request.metering !== 'metered' || unpriced.length > 0)) {
    const needsPrice = ({ plan }: ScopeGate): boolean =>
      plan?.rules.some(
        ({ unit }) => unit === 'usd' || (unit !== 'requests' && request.metering !== 'metered'),
      ) ?? false;
    if (budgetsOf(option).some(needsPrice))
      return unknownCost(estimate, unpriced, destination.prices.hasProvider(destination.account.origin));
  }
  for (const gate of entryGates.concat(gates)) {
    const refusal = gate.refusal(option);
    if (refusal) return refusal;
  }
  return undefined;
}

/** Why the user's own limits would refuse the call there, as the store has them now. Charges nothing. */
export async function refusalNow(
  option: Option,
  entryGates: readonly Gate[],
  { maxWaitMs, allowsInOutage }: Policy,
): Promise<Refusal | undefined> {
  async function refusalAt(gate: Gate): Promise<Refusal | undefined> {
    if (gate.isOpen || !(gate instanceof ScopeGate)) return undefined;
    try {
      const denial = await gate.denial(option);
      if (!denial) return undefined;
      const { limitedBy, retryAfterMs, leastWaitMs, code } = denial;
      const late = isLate(leastWaitMs, maxWaitMs)
        ? waitTooLong({ scope: gate.scope, limitedBy }, retryAfterMs)
        : undefined;
      return (code && gate.refusal(option, denial)) ?? late;
    } catch (error) {
      const refusal = storeFailed(error);
      return allowsInOutage && passesInOutage(gate, refusal) ? undefined : refusal;
    }
  }
  return (await Promise.all(entryGates.concat(option.gates).map(refusalAt))).find(Boolean);
}

function allowsUnpriced({ allowUnpriced, names }: Destination, model: string): boolean {
  return fitsAny(allowUnpriced, model === names?.deployment ? names : { deployment: model, model });
}

/** The refusal of a call that would exceed a budget at every option, even if all open holds came back. */
export async function refusalForSpend(
  { services }: Call,
  options: readonly Option[],
): Promise<Refusal | undefined> {
  async function refusalAt(option: Option, gate: ScopeGate): Promise<Refusal | undefined> {
    const exhausted = (await services.inspect(gate)).filter((limit) => isOverBudget(option.estimate, limit));
    return exhausted.map((limit) => gate.overBudget(option, limit)).find(Boolean);
  }
  const refusals = await Promise.all(
    options.map(async (option) => {
      const refusal = (await Promise.all(budgetsOf(option).map((gate) => refusalAt(option, gate)))).find(
        Boolean,
      );
      return refusal && !fitTo(option, refusal) ? refusal : undefined;
    }),
  );
  return refusals.every(Boolean) ? refusals[0] : undefined;
}

/** A smaller hold with which the call would fit the budget that refused it, if there is one. */
export function fitTo(
  { estimate, tolerance }: Option,
  { leftUsd }: Refusal & Partial<OverBudget>,
): Fit | undefined {
  const fit = leftUsd === undefined ? undefined : estimate.fitTo(leftUsd);
  return fit?.outputCap === undefined || fit.outputCap < tolerance.capsBelow ? fit : undefined;
}
