import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import uPlot from 'uplot';
import type { Snapshot } from '../../report/snapshot.js';
import { Card } from './components.js';
import { amount, clockTime } from './format.js';
import { inSteps, type Step } from './history.js';

const [SHORTEST_SPAN_MS, LONGEST_SPAN_MS] = [60_000, 300_000];
const PLOT_HEIGHT = 72;
const TIME_AXIS_HEIGHT = 24;

interface Line {
  field: keyof Step;
  label: string;
  tone: 'accent' | 'busy' | 'bad' | 'muted';
}

const RATES: readonly Line[] = [
  { field: 'answered', label: 'answered', tone: 'accent' },
  { field: 'refused', label: 'refused', tone: 'muted' },
  { field: 'throttled', label: '429s', tone: 'bad' },
];
const LINE_LENGTH: readonly Line[] = [{ field: 'waiting', label: 'waiting', tone: 'busy' }];

export function Charts({ snapshot: { history, nowMs, startedAtMs } }: { snapshot: Snapshot }): VNode {
  const [pointedIndex, setPointedIndex] = useState<number | undefined>(undefined);
  const steps = inSteps(history);
  const pointed = steps[pointedIndex ?? -1];
  const spanMs = Math.min(Math.max(nowMs - startedAtMs, SHORTEST_SPAN_MS), LONGEST_SPAN_MS);
  const shared = { steps, pointed, nowMs, spanMs, onPoint: setPointedIndex };
  return (
    <Card title="Recent traffic" aside={pointed && <span class="note">{clockTime(pointed.atMs)}</span>}>
      <Chart title="Calls a second" lines={RATES} {...shared} />
      <Chart title="Calls in line" lines={LINE_LENGTH} hasTimeAxis {...shared} />
    </Card>
  );
}

interface ChartProps {
  title: string;
  lines: readonly Line[];
  hasTimeAxis?: boolean;
  steps: readonly Step[];
  /** The step under the pointer, whose values the legend gives. */
  pointed: Step | undefined;
  nowMs: number;
  spanMs: number;
  onPoint(index: number | undefined): void;
}

function Chart(props: ChartProps): VNode {
  const { title, lines, steps, pointed, nowMs, spanMs } = props;
  const holder = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  useEffect(() => {
    const target = holder.current as HTMLDivElement;
    const created = new uPlot(plotOptions(props), [[]], target);
    plot.current = created;
    const resizes = new ResizeObserver(() =>
      created.setSize({ width: target.clientWidth, height: created.height }),
    );
    resizes.observe(target);
    const theme = matchMedia('(prefers-color-scheme: dark)');
    theme.onchange = () => created.redraw();
    return () => {
      theme.onchange = null;
      resizes.disconnect();
      created.destroy();
    };
  }, []);
  useEffect(() => {
    const secondsFromNow = steps.map(({ atMs }) => (atMs - nowMs) / 1000);
    plot.current?.setData(
      [secondsFromNow, ...lines.map(({ field }) => steps.map((step) => step[field]))],
      false,
    );
    plot.current?.setScale('x', { min: -spanMs / 1000, max: 0 });
  }, [nowMs]);

  const peaks = lines.map(
    ({ field, label }) => `${valueText(Math.max(0, ...steps.map((step) => step[field])))} ${label}`,
  );
  return (
    <figure>
      <figcaption>
        <span>{title}</span>
        {lines.map(({ field, label, tone }) => (
          <span key={field} class={`key ${tone}`}>
            {pointed && <b>{valueText(pointed[field])} </b>}
            {label}
          </span>
        ))}
      </figcaption>
      <div ref={holder} role="img" aria-label={`${title}, at most: ${peaks.join(', ')}`} />
    </figure>
  );
}

function valueText(value: number): string {
  return value < 100 ? String(Number(value.toFixed(1))) : amount(value);
}

function agoText(seconds: number): string {
  if (seconds === 0) return 'now';
  return seconds % 60 === 0 ? `${-seconds / 60} min` : `${-seconds} s`;
}

/** A function, so that a redraw finds the colours of the current theme. */
function colour(name: string, alphaHex = ''): () => string {
  return () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`) + alphaHex;
}

function plotOptions({ lines, hasTimeAxis = false, onPoint }: ChartProps): uPlot.Options {
  const axis = {
    stroke: colour('muted'),
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    ticks: { show: false },
  };
  // An axis that ends on a round number, with a label at each end.
  const top = (most: number): number => {
    const step = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
    return Math.max(1, Math.ceil(most / step)) * step;
  };
  return {
    width: 0,
    height: PLOT_HEIGHT + (hasTimeAxis ? TIME_AXIS_HEIGHT : 0),
    padding: [8, 12, hasTimeAxis ? 0 : 6, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false }, sync: { key: 'time' } },
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? undefined)] },
    scales: { x: { time: false }, y: { range: (_, __, most) => [0, top(most ?? 0)] } },
    axes: [
      {
        ...axis,
        show: hasTimeAxis,
        size: TIME_AXIS_HEIGHT,
        gap: 10,
        incrs: [15, 60, 120],
        space: 44,
        grid: { show: false },
        values: (_, ticks) => ticks.map(agoText),
      },
      {
        ...axis,
        size: 36,
        grid: { stroke: colour('rule'), width: 1 },
        splits: (_, __, least, most) => [least, most],
        values: (_, ticks) => ticks.map((tick) => (tick < 1000 ? String(tick) : `${tick / 1000}K`)),
      },
    ],
    series: [
      {},
      ...lines.map(({ tone }, index) => ({
        // Only the first has an outline, or a quiet series would draw a line along the floor.
        stroke: colour(tone),
        width: index === 0 ? 1.5 : 0,
        fill: colour(tone, index === 0 ? '22' : 'b0'),
        points: { show: false },
      })),
    ],
  };
}
