import type { VNode } from 'preact';
import type { MemberView, PoolView, Snapshot } from '../../report/snapshot.js';
import { Card, Name, useShortlist } from './components.js';
import { calls, count, percent } from './format.js';
import { Bar, NEARLY_FULL_SHARE } from './meter.js';
import { outageWords } from './reason.js';

const MAX_POOLS = 4;
const MAX_MEMBERS = 8;
const HEALTH_TONES = { up: 'good', failing: 'busy', down: 'bad' };

/** Trouble comes first, and then what is used most. */
const urgency = ({ health, calls }: MemberView): number =>
  health === 'up' ? calls : Number.MAX_SAFE_INTEGER;

export function Pools({ snapshot: { pools } }: { snapshot: Snapshot }): VNode | null {
  const [shown, more] = useShortlist(pools, MAX_POOLS, {
    urgency: ({ members }) => Math.max(...members.map(urgency)),
  });
  if (pools.length === 0) return null;
  return (
    <Card title="Pools" aside={<span class="note">who takes each model’s calls</span>}>
      <div>
        {shown.map((pool) => (
          <Pool key={pool.name} pool={pool} />
        ))}
      </div>
      {more}
    </Card>
  );
}

function Pool({ pool: { name, members } }: { pool: PoolView }): VNode {
  const [shown, more] = useShortlist(members, MAX_MEMBERS, { urgency });
  const answered = members.reduce((sum, member) => sum + member.calls, 0);
  return (
    <div class="model">
      <h3>
        <Name text={name} /> <span class="note">{calls(answered)} answered</span>
      </h3>
      <ul class="members">
        {shown.map((member) => (
          <Member key={`${member.upstream} ${member.model}`} member={member} pool={name} />
        ))}
      </ul>
      {more}
    </div>
  );
}

function Member({ member, pool }: { member: MemberView; pool: string }): VNode {
  const { upstream, model, isFallback, share, headroom, health } = member;
  return (
    <li>
      <p>
        <strong>
          <Name text={upstream} />
        </strong>{' '}
        {model !== pool && (
          <span class="note">
            <Name text={model} />{' '}
          </span>
        )}
        {isFallback && <span class="note unbroken">fallback</span>}
      </p>
      <ShareMeter label="Share" of={upstream} share={share} tone="" />
      <ShareMeter
        label="Headroom"
        of={upstream}
        share={headroom}
        tone={health !== 'up' ? 'muted' : (headroom ?? 1) <= 1 - NEARLY_FULL_SHARE ? 'busy' : 'good'}
      />
      <p class="health">
        <span class={`tag ${HEALTH_TONES[health]}`}>{health}</span>{' '}
        <span class="note">{healthWords(member)}</span>
      </p>
    </li>
  );
}

function healthWords({ health, outage, inFlight }: MemberView): string {
  if (outage) return outageWords(outage);
  return health === 'failing' ? 'its last call failed, so others go first' : `${count(inFlight)} in flight`;
}

function ShareMeter({
  label,
  of,
  share,
  tone,
}: {
  label: string;
  of: string;
  share: number | null;
  tone: string;
}): VNode {
  const text = share === null ? 'unknown' : percent(share);
  return (
    <div class={`meter ${tone}`}>
      <span class="note">{label}</span>
      <span class="amounts">{share === null ? text : <b>{text}</b>}</span>
      <Bar label={`${label} of ${of}`} text={text} share={share ?? 0} />
    </div>
  );
}
