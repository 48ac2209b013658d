import { Readable } from 'node:stream';
import { type ReadOptions, readTraffic } from '../../src/simulate/input/read.js';
import { type Traffic, TrafficBuilder } from '../../src/simulate/traffic.js';

export const NOON_MS = Date.UTC(2024, 2, 14, 12);

/** Reads text as a file that arrives in pieces of `chunkBytes`. */
export function read(text: string | Buffer, options: Partial<ReadOptions> = {}, chunkBytes = 65_536) {
  const bytes = Buffer.from(text);
  const chunks = Array.from({ length: Math.ceil(bytes.length / chunkBytes) }, (_, index) =>
    bytes.subarray(index * chunkBytes, (index + 1) * chunkBytes),
  );
  return readTraffic(Readable.from(chunks), { unit: 'tokens', ...options });
}

export type Row = [afterNoonMs: number, amount: number, tenant?: string];

export function rowsOf({ timesMs, amounts, tenants }: Traffic): Row[] {
  return [...timesMs].map((timeMs, index) =>
    tenants
      ? [timeMs - NOON_MS, amounts[index], tenants.names[tenants.ofCall[index]]]
      : [timeMs - NOON_MS, amounts[index]],
  );
}

export function trafficOf(rows: Row[]) {
  const builder = new TrafficBuilder();
  for (const [afterNoonMs, amount, tenant] of rows) {
    builder.add({ timeMs: NOON_MS + afterNoonMs, amount, tenant, usd: undefined });
  }
  return builder.build();
}

export const HOSTILE = '</script><img src=x>';
export const TRAFFIC = `March
time,tenant,model,input_tokens,output_tokens
2024-03-14T12:00:50Z,${HOSTILE},gpt-4.1,500,100
2024-03-14T12:00:55Z,__proto__,gpt-4.1,300,100
2024-03-14T12:01:01Z,\x1b[2J,gpt-4.1,700,100
`;
