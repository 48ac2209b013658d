import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { parseConfig } from '../src/gateway/config/load.js';

const root = join(import.meta.dirname, '..');
const read = (path: string) => readFileSync(join(root, path), 'utf8');
const pages = ['.', 'docs', 'examples'].flatMap((folder) =>
  readdirSync(join(root, folder))
    .filter((name) => name.endsWith('.md'))
    .map((name) => join(folder, name)),
);

const proseOf = (page: string) => read(page).replace(/```.*?```/gs, '');

/** As GitHub makes them from headings. */
const anchorsOf = (page: string) =>
  Array.from(proseOf(page).matchAll(/^#+ (.*)/gm), ([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{M}\d_ -]/gu, '')
      .replaceAll(' ', '-'),
  );

test.each(pages)('the links of %s lead somewhere', (page) => {
  const links = Array.from(proseOf(page).matchAll(/\]\((?!https?:)(.+?)\)/g), ([, link]) => link);
  const broken = links.filter((link) => {
    const [path, anchor] = link.split('#');
    const target = path ? join(dirname(page), path) : page;
    return !existsSync(join(root, target)) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
  });
  expect(broken).toEqual([]);
});

/** For a sample that shows only a part of the file. */
const UPSTREAMS = 'upstreams: { azure: { url: http://127.0.0.1:1 }, reseller: { url: http://127.0.0.1:2 } }';

test.each(['gateway', 'gateway-security', 'people', 'reports', 'coding-agents', 'migrating'])(
  "the gateway's files in docs/%s.md are valid",
  (name) => {
    const samples = Array.from(read(`docs/${name}.md`).matchAll(/```yaml\n(.*?)```/gs), ([, text]) => text);
    expect(samples).not.toEqual([]);
    for (const text of samples) {
      const variables = Array.from(text.matchAll(/\$\{(\w+)/g), ([, variable]) => variable);
      const env = Object.fromEntries(variables.map((variable) => [variable, `http://127.0.0.1/${variable}`]));
      expect(() => parseConfig(/^upstreams:/m.test(text) ? text : text + UPSTREAMS, { env })).not.toThrow();
    }
  },
);
