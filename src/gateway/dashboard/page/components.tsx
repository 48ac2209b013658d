import { type ComponentChildren, createContext, type VNode } from 'preact';
import { useContext, useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { ListName, Snapshot, View } from '../../report/snapshot.js';
import { count, shortened } from './format.js';

interface CardProps {
  title: string;
  /** Stands across from the title. */
  aside?: ComponentChildren;
  children: ComponentChildren;
}

export function Card({ title, aside, children }: CardProps): VNode {
  return (
    <section class="card" aria-label={title}>
      <div class="card-head">
        <h2>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  );
}

interface DialogProps {
  label: string;
  onClose(): void;
  children: ComponentChildren;
}

/** It is open for as long as it is rendered. The browser keeps the focus inside, and gives it back after. */
export function Dialog({ label, onClose, children }: DialogProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} class="card" aria-label={label} onClose={onClose}>
      {children}
    </dialog>
  );
}

/** A name that a user chose. `bdi` keeps a right-to-left one from reordering the words around it. */
export function Name({ text }: { text: string }): VNode {
  const short = shortened(text);
  return <bdi title={short === text ? undefined : text}>{short}</bdi>;
}

/** What stands in for spend and limits while there are none; `undefined` once they have been read. */
export function notYetReadWords({
  storeIsUp,
  readAtMs,
}: Pick<Snapshot, 'storeIsUp' | 'readAtMs'>): string | undefined {
  if (readAtMs !== null) return undefined;
  return storeIsUp ? 'Being read from the store…' : 'Unknown while the store is down.';
}

/** What the page asks the gateway for, and the function that changes it. */
export const ViewContext = createContext<[View, (view: View) => void]>(undefined as never);

interface ShortlistOptions<Item> {
  /** Those for which this is highest are chosen, but they keep their order, so that rows do not trade places. */
  urgency?: (item: Item) => number;
  /** Set for a list of which the gateway sends only the first rows, unless it is asked for all. */
  source?: { list: ListName; total: number } | undefined;
}

/** At most `most` items, and a button for the rest. Put the items in an element of their own, before the button. */
export function useShortlist<Item>(
  items: readonly Item[],
  most: number,
  { urgency = (): number => 0, source }: ShortlistOptions<Item> = {},
): [readonly Item[], VNode | undefined] {
  const [view, setView] = useContext(ViewContext);
  const [showsAll, setShowsAll] = useState(false);
  // The button stays while the list is open or it has the focus, however short the list becomes.
  const [hasFocus, setFocus] = useState(false);
  const button = useRef<HTMLButtonElement>(null);
  useEffect(() => {
    if (!showsAll && hasFocus) button.current?.scrollIntoView({ block: 'nearest' });
  }, [showsAll]);
  const total = source?.total ?? items.length;
  if (total <= most && !showsAll && !hasFocus) return [items, undefined];

  const toggle = (): void => {
    setShowsAll(!showsAll);
    if (!source) return;
    const others = view.all.filter((list) => list !== source.list);
    setView({ ...view, all: showsAll ? others : [...others, source.list] });
  };
  const chosen = new Set(showsAll ? items : items.toSorted((a, b) => urgency(b) - urgency(a)).slice(0, most));
  return [
    items.filter((item) => chosen.has(item)),
    <button
      key="more"
      ref={button}
      type="button"
      class="more"
      aria-expanded={showsAll}
      onClick={toggle}
      onFocus={() => setFocus(true)}
      onBlur={() => setFocus(false)}
    >
      {showsAll ? 'Show fewer' : `Show all ${count(total)}`}
    </button>,
  ];
}
