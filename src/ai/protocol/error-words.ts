// Reads from an error's words what has run out: money, the quota of a long period, or only this minute's limit. The
// word "quota", "billing" or "credits" alone proves nothing, since ordinary 429s use all three to advertise a larger
// plan.
import type { ProviderError } from './error-body.js';

function anyOf(...patterns: RegExp[]): RegExp {
  return new RegExp(patterns.map(({ source }) => source).join('|'), 'i');
}

const MONEY_LABEL = anyOf(
  /(?:insufficient|not_?enough|no|out_of)_?(?:balance|credit|funds|user_quota)/,
  /(?:balance|credits?)_?(?:exhausted|depleted|insufficient|not_?enough)/,
  /spend_limit|organization_usage_limit|budget_exceeded|payment_required|arrearage|overdue|freetieronly/,
  /billing_(?:error|hard_limit|not_active)/,
);
const MONEY_MESSAGE = anyOf(
  /(?:insufficient|not enough|out of|no remaining) (?:account |prepaid |api )?(?:balance|credit|funds)/,
  /(?:balance|credits?|funds) (?:is |are |has |have )?(?:been )?(?:too low|insufficient|not enough|depleted|exhausted|used up|run out)/,
  /(?:used|exhausted|depleted) (?:all )?(?:of )?(?:your |its )?(?:available |monthly included )?(?:credits|balance)/,
  /(?:not|n't) have (?:any|enough|sufficient) (?:credits|balance|funds)|account is (?:overdue|in arrears)|overdue balance/,
  /spending cap|monthly spending limit|key limit exceeded|free allocated quota exceeded/,
  /(?<!(?:token|thinking|reasoning|context|retry|time|memory) )budget (?:limit |has been )?exceeded/,
  /reached your (?:specified )?(?:workspace )?API usage limits|usage limit for this billing cycle/,
  /exceeded your current quota.{0,200}openai\.com/,
  /[余餘][额額](?:已经?)?(?:不足|用[尽完]|耗尽)|欠[费費]|(?:用户|账户|令牌)额度(?:不足|已用尽)/,
  /(?:残高|クレジット)が?不足|(?:잔액|크레딧)이? ?부족|(?:ยอดเงิน|เครดิต)(?:คงเหลือ)?ไม่(?:เพียง)?พอ|số dư không đủ/,
  /недостаточно средств|(?:saldo|créditos?|fondos) insuficiente|(?:solde|crédits?) insuffisant|(?:saldo|credito) insufficiente/,
  /unzureichendes guthaben|guthaben (?:ist )?(?:aufgebraucht|nicht ausreichend|reicht nicht)|yetersiz bakiye|saldo tidak (?:men)?cukup/,
);

/** OpenAI and Moonshot mean an empty balance by these. Alibaba means a limit on tokens a minute, in OpenAI's words. */
const QUOTA_LABEL = /insufficient_quota|exceeded_current_quota/;
const ABOUT_PAYING = /plan|billing|credit|balance|current quota|insufficient.quota|^$/i;
const ALIBABA = /aliyun|alibaba/i;

const SHORT_PERIOD =
  /per[ _-](?:sec|min)|\b(?:each|every|a|this) (?:second|minute)|\/ ?(?:sec|min)(?:ond|ute)?\b|\b(?:[rt]pm|[rqt]ps)\b|每分钟|每秒/i;
const PACE_LABEL = /rate.?limit|too_?many_?requests|slow_down|throttl/;
const PACE_MESSAGE = anyOf(
  /rate limit|#(?:token|rate)-limit|too many requests|throttl|concurren/,
  /频繁|频率|速率|限流|并发/,
  SHORT_PERIOD,
);

const LONG_PERIOD = anyOf(
  /per.day|daily|(?:tokens|requests|calls) (?:per|\/) (?:week|month)/,
  /(?:reached|exceeded|exhausted|hit) (?:your |the )?(?:weekly|monthly|\d.hour) /,
  /(?:weekly|monthly|\d.hour) (?:\w+ ){1,4}(?:reached|exceeded|exhausted)/,
  /(?:每|今|当|本)[日天周月].{0,12}(?:上限|限额|额度)/,
);
/** Subscriptions call their allowance for five hours or a week a usage limit. */
const PLAN_SPENT =
  /usage.limit.(?:has been )?(?:reached|exceeded)|(?:hit|reached) your (?:session )?usage limit/i;

/**
 * Whether the account has no money left. `isInRequest` says whether the request itself holds a phrase: an error can
 * quote a prompt, and a prompt can be about an empty balance.
 */
export function saysNoMoney(
  { labels, message }: ProviderError,
  isInRequest: (phrase: string) => boolean,
): boolean {
  const phrase = MONEY_MESSAGE.exec(message)?.[0];
  return MONEY_LABEL.test(labels) || (phrase !== undefined && !isInRequest(phrase));
}

export function hasQuotaLabel({ labels }: ProviderError): boolean {
  return QUOTA_LABEL.test(labels);
}

/** Whether an error with a quota label means an empty balance, as it does at OpenAI. */
export function isUnpaidQuota({ message }: ProviderError, origin: string): boolean {
  return origin.endsWith('.openai.com') || (ABOUT_PAYING.test(message) && !ALIBABA.test(origin + message));
}

export function hasPaceLabel({ labels }: ProviderError): boolean {
  return PACE_LABEL.test(labels);
}

/** Whether the message says that calls come too fast. */
export function saysTooFast({ message }: ProviderError): boolean {
  return PACE_MESSAGE.test(message);
}

/**
 * Whether the message names a limit for a second or a minute. If it also names a longer one, either may have been
 * reached.
 */
export function namesShortPeriod({ message }: ProviderError): boolean {
  return SHORT_PERIOD.test(message);
}

/** Whether a quota of hours or more is spent. */
export function saysLongQuota(error: ProviderError): boolean {
  const { labels, message } = error;
  const mayBeShort = namesShortPeriod(error) || /minute|second/i.test(message);
  const isPlanSpent = PLAN_SPENT.test(`${labels} ${message}`) && !saysTooFast(error);
  return !mayBeShort && (isPlanSpent || LONG_PERIOD.test(message));
}
