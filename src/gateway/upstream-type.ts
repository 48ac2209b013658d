import type { UpstreamConfig } from './config/schema.js';

export type UpstreamType = NonNullable<UpstreamConfig['type']>;

const TYPE_BY_HOST: readonly (readonly [RegExp, UpstreamType])[] = [
  [/(?:^|\.)api\.openai\.com$/, 'openai'],
  [/\.(?:openai|cognitiveservices|services\.ai)\.azure\.(?:com|us|cn)$/, 'azure'],
  [/^api\.anthropic\.com$/, 'anthropic'],
  [/^generativelanguage\.googleapis\.com$/, 'gemini'],
];

export function upstreamType({ type, url }: UpstreamConfig): UpstreamType {
  return type ?? TYPE_BY_HOST.find(([host]) => host.test(url.hostname))?.[1] ?? 'compatible';
}
