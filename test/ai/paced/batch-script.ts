// Hands over 50,000 calls under a budget in SQLite, and says when the line has come to rest behind those in flight.
import { budget, concurrency } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { sqliteStore } from 'tokenweir/sqlite';

const [url, path] = process.argv.slice(2);
const fetch = pacedFetch({
  store: sqliteStore({ path, timeout: '1m' }),
  prices: { '*': { input: 0, output: 10 } },
  limits: { spend: budget({ limit: 1000 }), open: concurrency({ limit: 5 }) },
});
const body = JSON.stringify({
  model: 'gpt-4.1',
  max_tokens: 1000,
  messages: [{ role: 'user', content: 'Hello' }],
});
for (let index = 0; index < 50_000; index++)
  void fetch(`${url}/v1/chat/completions`, { method: 'POST', body });
setInterval(() => console.log(`waiting ${fetch.stats().lines[0]?.waiting}`), 50);
