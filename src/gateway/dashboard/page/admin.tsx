// How the page changes things: its requests to the admin API, and the dialogs in which they are made.
import { type ComponentChildren, createContext, type VNode } from 'preact';
import { useContext, useEffect, useRef, useState } from 'preact/hooks';
import { Dialog } from './components.js';
import { headersFor } from './feed.js';

export interface Admin {
  /** Rejects with the gateway's own words. */
  ask<Answer>(method: string, path: string, body?: object): Promise<Answer>;
  /** The dialog is kept at the top of the page, since the row that opened it may move or go. */
  open(dialog: VNode | undefined): void;
  /** Rises with each change that this page makes. */
  changes: number;
}

/** `undefined` unless the page was opened with the admin key. */
const AdminContext = createContext<Admin | undefined>(undefined);

export function useAdmin(): Admin | undefined {
  return useContext(AdminContext);
}

export function AdminProvider({
  adminKey,
  children,
}: {
  adminKey: string;
  children: ComponentChildren;
}): VNode {
  const [dialog, open] = useState<VNode | undefined>(undefined);
  const [changes, setChanges] = useState(0);
  const ask: Admin['ask'] = async (method, path, body) => {
    const init = { method, headers: headersFor(adminKey), body: body ? JSON.stringify(body) : null };
    const response = await fetch(`admin/${path}`, init).catch(() => undefined);
    const answer = await response?.json().catch(() => undefined);
    if (method !== 'GET') setChanges((count) => count + 1);
    if (response?.ok && answer) return answer;
    throw new Error(answer?.error?.message ?? 'The gateway is not answering');
  };
  return (
    <AdminContext.Provider value={{ ask, open, changes }}>
      {children}
      {dialog}
    </AdminContext.Provider>
  );
}

interface ActionProps {
  label: string;
  /** What it acts on, for a screen reader. */
  of: string;
  dialog: VNode;
}

/** A small button that opens a dialog. Only the admin sees it. */
export function Action({ label, of, dialog }: ActionProps): VNode | null {
  const admin = useAdmin();
  if (!admin) return null;
  return (
    <button
      type="button"
      class="action"
      aria-label={`${label}: ${of}`}
      aria-haspopup="dialog"
      onClick={() => admin.open(dialog)}
    >
      {label}
    </button>
  );
}

interface FormDialogProps {
  title: string;
  submitLabel: string;
  isDestructive?: boolean;
  /** Gets the fields that were filled in. What it returns is shown in place of the form. */
  onSubmit(fields: Partial<Record<string, string>>, ask: Admin['ask']): Promise<ComponentChildren>;
  children: ComponentChildren;
}

export function FormDialog({
  title,
  submitLabel,
  isDestructive,
  onSubmit,
  children,
}: FormDialogProps): VNode {
  const { ask, open } = useAdmin() as Admin;
  const form = useRef<HTMLFormElement>(null);
  const isSending = useRef(false);
  const [problem, setProblem] = useState('');
  const [outcome, setOutcome] = useState<ComponentChildren>(undefined);
  const focusFirst = (): void => form.current?.querySelector<HTMLElement>('input, button')?.focus();
  useEffect(focusFirst, [outcome]);
  const close = (): void => form.current?.closest('dialog')?.close();
  const submit = async (event: Event): Promise<void> => {
    event.preventDefault();
    if (outcome) return close();
    if (isSending.current) return;
    isSending.current = true;
    const entries = Array.from(new FormData(form.current ?? undefined), ([name, text]) => [
      name,
      String(text).trim(),
    ]);
    await onSubmit(Object.fromEntries(entries.filter(([, text]) => text)), ask).then(
      setOutcome,
      (error: Error) => setProblem(error.message.replace(/^(?:limits\[0]\.)?usd\b/, 'The amount')),
    );
    isSending.current = false;
  };
  return (
    <Dialog label={title} onClose={() => open(undefined)}>
      <form ref={form} class="form" onSubmit={submit}>
        <h2>{title}</h2>
        {outcome ? <div role="status">{outcome}</div> : <fieldset>{children}</fieldset>}
        {problem && !outcome && (
          <p class="bad problem" role="alert">
            {problem}.
          </p>
        )}
        <div class="buttons">
          {!outcome && (
            <button type="button" onClick={close}>
              Cancel
            </button>
          )}
          <button type="submit" class={isDestructive && !outcome ? 'primary danger' : 'primary'}>
            {outcome ? 'Done' : submitLabel}
          </button>
        </div>
      </form>
    </Dialog>
  );
}
