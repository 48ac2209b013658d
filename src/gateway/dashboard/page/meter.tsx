import type { VNode } from 'preact';
import { allowance, fullness, type Gauge } from '../../report/snapshot.js';
import { Name } from './components.js';
import { amount, dollars, limitWords, percent, roundDollars } from './format.js';

export const NEARLY_FULL_SHARE = 0.85;

interface Wording {
  label: string;
  figures: string;
}

function wording(gauge: Gauge): Wording {
  const { name, unit, limit, rate = limit, remaining, spent } = gauge;
  const [part, whole] = unit === 'usd' ? [dollars, roundDollars] : [amount, amount];
  const words = limitWords(name.replace(/^usd /, ''));
  if (spent !== undefined) return { label: words, figures: `${part(spent)} of ${whole(allowance(gauge))}` };
  const counted = rate === 1 ? words.replace(/^requests/, 'request') : words;
  const label = `${whole(rate)} ${unit === 'concurrency' ? 'at once' : counted}`;
  if (remaining === null) return { label: `About ${label}`, figures: '' };
  return { label, figures: `${part(unit === 'usd' ? remaining : Math.floor(remaining))} left` };
}

interface MeterProps {
  gauge: Gauge;
  /** Left out under a heading that names it. */
  owner?: string;
  remark?: string;
  /** Stands under the bar. */
  outlook?: string;
  /** Stand beside the outlook. */
  actions?: VNode | undefined;
}

/** One limit: its size, and a bar of how full it is. */
export function Meter({ gauge, owner, remark, outlook = '', actions }: MeterProps): VNode {
  const { unit, remaining, spent, held = 0, credit = 0 } = gauge;
  const { label, figures } = wording(gauge);
  if (remaining === null) return <p class="meter">{label}</p>;

  const share = fullness(gauge);
  const sized = unit === 'usd' ? dollars : amount;
  const holds = held > 0 ? `Calls in flight hold ${sized(held)}.` : '';
  const footnote = `${credit > 0 ? `Includes ${sized(credit)} of credit.` : ''} ${outlook}`.trim();
  // A full rate limit only delays calls, but a spent budget refuses them.
  const tone = share < NEARLY_FULL_SHARE ? '' : spent === undefined ? 'busy' : 'bad';
  return (
    <div class={`meter ${tone}`} title={holds || undefined}>
      <span>
        {owner !== undefined && (
          <strong class="owner">
            <Name text={owner} />{' '}
          </strong>
        )}
        <span class={owner === undefined ? '' : 'note unbroken'}>{label}</span>{' '}
        <span class="note unbroken">{remark}</span>
      </span>
      <span class="amounts">
        {figures} <b>{percent(share)}</b>
      </span>
      <Bar
        label={`${owner ?? ''} ${label}`}
        text={`${figures}. ${holds}`}
        share={share}
        heldShare={held && held / allowance(gauge)}
      />
      {footnote && (
        <div class="outlook">
          <span class="note">{footnote}</span> {actions}
        </div>
      )}
    </div>
  );
}

interface BarProps {
  /** These two are for a screen reader. */
  label: string;
  text: string;
  share: number;
  heldShare?: number;
}

export function Bar({ label, text, share, heldShare = 0 }: BarProps): VNode {
  return (
    // biome-ignore lint/a11y/useSemanticElements: a native meter cannot show what is held beside what is spent
    <div
      class="bar"
      role="meter"
      aria-label={label}
      aria-valuenow={Math.min(100, Math.round(share * 100))}
      aria-valuetext={text}
    >
      <i style={{ width: `${Math.min(1, share) * 100}%` }} />
      {heldShare > 0 && <i class="held" style={{ width: `${heldShare * 100}%` }} />}
    </div>
  );
}
