import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { FormDialog } from './admin.js';
import { Name } from './components.js';
import { dollars } from './format.js';

/** As the admin API names the owner of a budget. */
export type BudgetOwner =
  { tenant: string; member?: string | undefined } | { upstream: string } | { all: true };

interface MoneyProps {
  owner: BudgetOwner;
  /** The owner, in words. */
  whose: string;
}

export function CreditDialog({ owner, whose }: MoneyProps): VNode {
  // One id for the dialog, so that trying again after a lost answer adds nothing twice.
  const [id] = useState(() => `dashboard ${crypto.getRandomValues(new Uint32Array(3)).join('-')}`);
  return (
    <FormDialog
      title="Add credit"
      submitLabel="Add credit"
      onSubmit={async ({ usd, expires }, ask) => {
        const { added } = await ask<{ added: boolean }>('POST', 'credits', { ...owner, usd, id, expires });
        return added ? 'The credit has been added.' : 'The credit of your earlier try had been added.';
      }}
    >
      <p>
        <strong>
          <Name text={whose} />
        </strong>{' '}
        can spend it once the budget is used up. Other budgets still apply.
      </p>
      <label>
        Dollars <input name="usd" inputMode="decimal" autoComplete="off" required />
      </label>
      <label class="choice">
        <input type="checkbox" name="expires" value="today" /> For today only
      </label>
    </FormDialog>
  );
}

export function CorrectionDialog({ owner, whose, budget }: MoneyProps & { budget: string }): VNode {
  return (
    <FormDialog
      title="Correct the spend"
      submitLabel="Correct it"
      onSubmit={async ({ usd }, ask) => {
        const answer = await ask<{ usd: number; formerUsd: number }>('POST', 'spend', {
          ...owner,
          budget,
          usd,
        });
        return `The spend was ${dollars(answer.formerUsd)}, and is now ${dollars(answer.usd)}.`;
      }}
    >
      <p>
        This sets what the budget of{' '}
        <strong>
          <Name text={whose} />
        </strong>{' '}
        counts as spent in this period. Usage reports stay as they are.
      </p>
      <label>
        Dollars spent <input name="usd" inputMode="decimal" autoComplete="off" required />
      </label>
    </FormDialog>
  );
}
