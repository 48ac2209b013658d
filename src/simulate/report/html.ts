import { loadPage } from '../../pages.js';
import { formatDuration } from '../../time/duration.js';
import { ALGORITHMS, type Algorithm, TITLES } from '../algorithms.js';
import type { Results } from '../results.js';
import { duration, percent, rate, times } from '../wording.js';
import type { ChartData } from './chart-data.js';
import type { ReportContent, ReportTable } from './content.js';

const POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

function escaped(text: string): string {
  return text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** One page that needs no other file and makes no request. Only its charts need a script. */
export async function renderHtml(
  content: ReportContent,
  results: Results,
  charts: ChartData,
  notes: readonly string[],
): Promise<string> {
  const { script, style } = await loadPage('simulate/page');
  const facts = [...content.facts, ...notes.map((note) => ['Note', note] as const)];
  return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="${POLICY}">
<title>${escaped(content.source)} · tokenweir simulate</title>
<link rel="icon" href="data:,">
<style>${style}</style>
</head>
<body>
<main>
<header>
<p class="label">tokenweir simulate</p>
<h1>${escaped(content.source)}</h1>
<dl>${facts.map(([label, text]) => `<dt>${label}</dt><dd>${escaped(text)}</dd>`).join('')}</dl>
</header>
<section class="verdict">
<p class="label">Recommendation</p>
<h2>${escaped(content.verdict)}</h2>
<p>${escaped(content.reason)}</p>
</section>
<div class="grids">${content.tables.map(table).join('\n')}</div>
${ALGORITHMS.map((algorithm) => chartSection(algorithm, results)).join('\n')}
<footer>Times are in UTC. Drag across a chart to zoom in, and double-click to zoom out.</footer>
</main>
<script type="application/json" id="data">${JSON.stringify(charts)}</script>
<script>${script}</script>
</body>
</html>
`;
}

function table({ title, rows: [headings = [], ...rows] }: ReportTable): string {
  const head = headings
    .map((text) => (text ? `<th scope="col">${escaped(text)}</th>` : '<td></td>'))
    .join('');
  const body = rows.map(
    ([name = '', ...cells]) =>
      `<tr><th scope="row">${escaped(name)}</th>${cells.map((cell) => `<td>${escaped(cell)}</td>`).join('')}</tr>`,
  );
  return `<section><h2>${escaped(title)}</h2><div class="scroller" tabindex="0"><table><thead><tr>${head}</tr></thead><tbody>${body.join('')}</tbody></table></div></section>`;
}

function chartSection(algorithm: Algorithm, results: Results): string {
  const { limit, refused, worstWindow, worstWindowWaiting, p99WaitMs, longestWaitMs } =
    results.algorithms[algorithm];
  const summary = [
    `At ${rate(limit, results)}.`,
    `If refused: ${percent(refused / results.calls)} of calls, with a worst span of ${times(worstWindow / limit)} the limit.`,
    `If waiting: a p99 wait of ${duration(p99WaitMs)}, with a worst span of ${times(worstWindowWaiting / limit)}.`,
  ].join(' ');
  return `<section class="algorithm" id="${algorithm}">
<h2>${TITLES[algorithm]}</h2>
<p>${escaped(summary)}</p>
<figure><figcaption>If refused: traffic in the last ${formatDuration(results.perMs)}</figcaption><div class="traffic"></div></figure>
<figure><figcaption>If waiting: ${longestWaitMs ? 'the longest wait, by arrival' : 'no call has to wait'}</figcaption><div class="waits"></div></figure>
</section>`;
}
