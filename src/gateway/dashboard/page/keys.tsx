import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { KeyState, ListedKey } from '../../registry/key-listing.js';
import type { Snapshot } from '../../report/snapshot.js';
import { Action, FormDialog, useAdmin } from './admin.js';
import { CreditDialog } from './budget-dialogs.js';
import { Card, Name, useShortlist } from './components.js';

const MAX_KEYS = 6;
/** Keys may also be issued elsewhere. */
const READ_EVERY_MS = 30_000;
const STATE_TONES: Record<KeyState, string> = {
  active: 'good',
  expired: 'busy',
  disabled: 'busy',
  revoked: 'bad',
};

export function Keys({ snapshot: { tenants } }: { snapshot: Snapshot }): VNode | null {
  const admin = useAdmin();
  const [keys, setKeys] = useState<readonly ListedKey[] | undefined>(undefined);
  const [search, setSearch] = useState('');
  useEffect(() => {
    let isCurrent = true;
    const read = (): void =>
      void admin?.ask<{ keys: ListedKey[] }>('GET', 'keys').then(
        (answer) => isCurrent && setKeys(answer.keys),
        // The page says elsewhere that the gateway or its store is down.
        () => {},
      );
    read();
    const timer = setInterval(() => document.hidden || read(), READ_EVERY_MS);
    return () => {
      isCurrent = false;
      clearInterval(timer);
    };
  }, [admin?.changes]);
  const sought = search.trim().toLowerCase();
  const found = keys?.filter(({ member, tenant, id }) =>
    `${member} ${tenant} ${id}`.toLowerCase().includes(sought),
  );
  const [shown, more] = useShortlist(found ?? [], MAX_KEYS);
  if (!admin) return null;

  const names = tenants.flatMap(({ name, isRemoved }) => (isRemoved ? [] : name));
  const issue = (
    <button
      type="button"
      class="primary"
      aria-haspopup="dialog"
      onClick={() => admin.open(<IssueDialog tenants={names} />)}
    >
      Issue a key
    </button>
  );
  return (
    <Card title="Issued keys" aside={issue}>
      {keys?.length === 0 && (
        <p class="empty">Give each person a key, and their spend is counted and limited apart.</p>
      )}
      {keys && keys.length > MAX_KEYS && (
        <input
          type="search"
          class="find"
          aria-label="Find a key"
          placeholder="Find a member, tenant or id"
          value={search}
          onInput={(event) => setSearch(event.currentTarget.value)}
        />
      )}
      <ul class="keys">
        {shown.map((key) => (
          <KeyRow key={key.id} listed={key} />
        ))}
      </ul>
      {sought && shown.length === 0 && <p class="empty">No key matches.</p>}
      {more}
    </Card>
  );
}

function KeyRow({ listed }: { listed: ListedKey }): VNode {
  const { id, tenant, member, state, issuedAt, expires, revokedAt } = listed;
  const whose = `${member} of ${tenant}`;
  const end = revokedAt ? `revoked ${revokedAt.slice(0, 10)}` : expires && `until ${expires.slice(0, 10)}`;
  return (
    <li>
      <p>
        <strong>
          <Name text={member} />
        </strong>{' '}
        <span class="note">
          of <Name text={tenant} />
        </span>{' '}
        <span class={`tag ${STATE_TONES[state]}`}>{state}</span>
      </p>
      <p class="note">
        <code>{id}</code> <span class="unbroken">{end ?? `since ${issuedAt.slice(0, 10)}`}</span>
      </p>
      {state !== 'revoked' && (
        <p class="actions">
          <Action
            label="Add credit"
            of={whose}
            dialog={<CreditDialog owner={{ tenant, member }} whose={whose} />}
          />
          <Action label="Revoke" of={`${whose}, ${id}`} dialog={<RevokeDialog id={id} whose={whose} />} />
        </p>
      )}
    </li>
  );
}

function IssueDialog({ tenants }: { tenants: readonly string[] }): VNode {
  return (
    <FormDialog
      title="Issue a key"
      submitLabel="Issue"
      onSubmit={async ({ tenant, member, usd, expires }, ask) => {
        const limits = usd && [{ usd, per: 'month' }];
        const { key } = await ask<{ key: string }>('POST', 'keys', { tenant, member, limits, expires });
        return <NewKey text={key} />;
      }}
    >
      <label>
        Tenant
        <input
          name="tenant"
          list="tenants"
          defaultValue={tenants.length === 1 ? tenants[0] : ''}
          {...NAME_FIELD}
        />
      </label>
      <datalist id="tenants">
        {tenants.map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
      <label>
        Member <input name="member" {...NAME_FIELD} />
      </label>
      <label>
        Dollars a month
        <input name="usd" inputMode="decimal" autoComplete="off" placeholder="Optional" />
        <span class="note">It takes the place of the member’s present limits.</span>
      </label>
      <label>
        Expires
        <input name="expires" autoComplete="off" placeholder="Optional, such as 90d or 2030-06-30" />
      </label>
    </FormDialog>
  );
}

const NAME_FIELD = { required: true, autoComplete: 'off', autoCapitalize: 'off', spellcheck: false } as const;

function NewKey({ text }: { text: string }): VNode {
  const field = useRef<HTMLInputElement>(null);
  const [isCopied, setCopied] = useState(false);
  // Over plain HTTP a page has no clipboard, and the key is only selected.
  const copy = (): void => {
    field.current?.select();
    navigator.clipboard?.writeText(text).then(
      () => setCopied(true),
      () => {},
    );
  };
  return (
    <>
      <p>Copy the key now. The gateway keeps only its hash, and cannot show it again.</p>
      <div class="entry">
        <input
          ref={field}
          class="secret"
          aria-label="The new key"
          value={text}
          readOnly
          // A second press of Enter must not close the dialog before the key is copied.
          onKeyDown={(event) => event.key === 'Enter' && event.preventDefault()}
          onFocus={() => field.current?.select()}
        />
        <button type="button" onClick={copy}>
          {isCopied ? 'Copied' : 'Copy'}
        </button>
      </div>
    </>
  );
}

function RevokeDialog({ id, whose }: { id: string; whose: string }): VNode {
  return (
    <FormDialog
      title="Revoke this key?"
      submitLabel="Revoke"
      isDestructive
      onSubmit={(_, ask) => ask('DELETE', `keys/${id}`).then(() => 'The key has been revoked.')}
    >
      <p>
        The key <code>{id}</code>, for{' '}
        <strong>
          <Name text={whose} />
        </strong>
        , stops on every gateway. This cannot be undone.
      </p>
    </FormDialog>
  );
}
