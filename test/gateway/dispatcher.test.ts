import { createServer, type Server } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { connect } from 'node:net';
import { describe, expect, test, vi } from 'vitest';
import { UpstreamDispatcher } from '../../src/gateway/dispatcher.js';
import { selfSigned } from '../support/certificate.js';
import { listen } from '../support/listen.js';
import { answer, configOf, gatewayFor, mockFor, teamFile } from './support.js';

/** Sets these, and clears the machine's own. */
function useVariables(variables: Record<string, string>) {
  for (const name of ['HTTP_PROXY', 'HTTPS_PROXY', 'NO_PROXY'])
    for (const spelling of [name, name.toLowerCase()]) vi.stubEnv(spelling, variables[spelling] ?? '');
}

const hostOf = async (server: Server) => new URL(await listen(server)).host;

/** A company's proxy, which tunnels only to ports of this machine. */
async function startProxy(status = 200) {
  const tunnels: { to: string; login: string | undefined }[] = [];
  const server = createServer().on('connect', ({ url = '', headers }, socket) => {
    tunnels.push({ to: url, login: headers['proxy-authorization'] });
    socket.on('error', () => {}).write(`HTTP/1.1 ${status} Said\r\n\r\n`);
    if (status !== 200) socket.end();
    else socket.pipe(connect(Number(url.split(':')[1]), '127.0.0.1').on('error', () => {})).pipe(socket);
  });
  return { host: await hostOf(server), tunnels };
}

async function startTlsUpstream() {
  const { cert, key, certPath } = selfSigned();
  const host = await hostOf(createTlsServer({ cert, key }, (_, response) => answer(response)));
  return { url: `https://${host}`, host, ca: certPath };
}

describe('the proxy in the environment', () => {
  // 0.0.0.0 leads to this machine, but is not a loopback address.
  test.each([
    ['0.0.0.0', { HTTP_PROXY: 'http://HOST' }, 1],
    ['0.0.0.0', { http_proxy: 'HOST' }, 1],
    ['0.0.0.0', { HTTPS_PROXY: 'http://HOST' }, 0],
    ['0.0.0.0', { HTTP_PROXY: 'http://HOST', no_proxy: 'a.example, 0.0.0.0' }, 0],
    ['0.0.0.0', { HTTP_PROXY: 'http://HOST', NO_PROXY: '*' }, 0],
    ['127.0.0.1', { HTTP_PROXY: 'http://HOST' }, 0],
    ['127.0.0.1', { HTTP_PROXY: 'http://HOST', NO_PROXY: '.example,10.0.0.0/8,fd00::/8' }, 1],
    ['127.0.0.1', { HTTP_PROXY: 'http://HOST', NO_PROXY: '127.0.0.0/8' }, 0],
  ])('for %s under %j is used %i times', async (address, variables, times) => {
    const [proxy, upstream] = await Promise.all([startProxy(), mockFor()]);
    useVariables(JSON.parse(JSON.stringify(variables).replace('HOST', proxy.host)));
    const { chat } = await gatewayFor(teamFile(upstream.url.replace('127.0.0.1', address)));
    expect((await chat()).status).toBe(200);
    expect(proxy.tunnels).toHaveLength(times);
  });

  test("tunnels TLS with its login, and the upstream's ca still holds", async () => {
    const [proxy, { url, host, ca }] = await Promise.all([startProxy(), startTlsUpstream()]);
    useVariables({ https_proxy: `http://me:p%40ss@${proxy.host}`, NO_PROXY: '.example' });
    expect((await (await gatewayFor(teamFile(url, { upstream: { ca } }))).chat()).status).toBe(200);
    expect(proxy.tunnels).toEqual([{ to: host, login: `Basic ${btoa('me:p@ss')}` }]);
  });

  test('is never gone round when it refuses, and nothing is charged', async () => {
    const [proxy, upstream] = await Promise.all([startProxy(403), mockFor()]);
    useVariables({ HTTP_PROXY: proxy.host, NO_PROXY: '.example' });
    const { chat, calls } = await gatewayFor(teamFile(upstream.url, { retries: 0 }));
    expect((await chat()).status).toBe(502);
    expect(upstream.seen).toEqual([]);
    expect(calls().find(({ msg }) => msg === 'call')).toMatchObject({ code: 'UPSTREAM_UNREACHABLE', usd: 0 });
  });

  test('must be a URL, which the error does not repeat', () => {
    useVariables({ HTTPS_PROXY: 'ftp://me:secret@127.0.0.1' });
    expect(() => new UpstreamDispatcher()).toThrow(/^HTTPS_PROXY must be a URL such as http:\S+3128$/);
  });
});

describe("an upstream's ca", () => {
  test('is trusted for that upstream alone, and follows a reload', async () => {
    useVariables({});
    const [{ url, ca }, other] = await Promise.all([startTlsUpstream(), startTlsUpstream()]);
    const fileWith = (main: object) =>
      teamFile(url, { retries: 0, upstreams: { main: { url, ...main }, other: { url: other.url, ca } } });
    const { gateway, chat } = await gatewayFor(fileWith({ ca }));
    expect((await chat()).status).toBe(200);
    gateway.reload(configOf(fileWith({})));
    expect((await chat()).status).toBe(502);
  });

  test('must be a file of certificates, for an https URL', () => {
    const { certPath, keyPath } = selfSigned();
    const load = (url: string, ca: string) => () => configOf(teamFile(url, { upstream: { ca } }));
    expect(load('https://127.0.0.1', `${certPath}.gone`)).toThrow('main.ca names a file that cannot be read');
    expect(load('https://127.0.0.1', keyPath)).toThrow('main.ca names a file that has no certificate');
    expect(load('http://127.0.0.1', certPath)).toThrow('main.ca applies only to an https');
  });
});
