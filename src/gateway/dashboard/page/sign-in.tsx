import type { VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';

export function KeyForm({ wasWrong, onKey }: { wasWrong: boolean; onKey(text: string): void }): VNode {
  const field = useRef<HTMLInputElement>(null);
  useEffect(() => field.current?.focus(), []);
  const submit = (event: Event): void => {
    event.preventDefault();
    onKey(field.current?.value ?? '');
    field.current?.select();
  };
  return (
    <form class="card sign-in" onSubmit={submit}>
      <h2>Enter your key</h2>
      <p>
        The file’s <code>adminKey</code> and <code>readOnlyKey</code> show everything. A tenant’s or a
        member’s key shows its own usage. This tab remembers it until you close it.
      </p>
      <div class="entry">
        <input ref={field} type="password" aria-label="Key" aria-invalid={wasWrong} required />
        <button type="submit" class="primary">
          Open
        </button>
      </div>
      {wasWrong && (
        <p class="bad" role="alert">
          That key is unknown, or no longer valid.
        </p>
      )}
    </form>
  );
}

export function Forbidden({ message }: { message: string }): VNode {
  return (
    <section class="card sign-in">
      <h2>The dashboard is closed</h2>
      <p role="alert">{message}.</p>
    </section>
  );
}
