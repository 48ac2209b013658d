import { type ChildProcess, fork, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { startCli } from '../../test/support/cli.js';
import { freePort } from '../../test/support/port.js';
import type { Scenario } from './scenarios.js';

const START_TRIES = 600;

/** The processes and files of one entrant's run, all on loopback. None outlives `close` or the benchmark. */
export class Rig {
  readonly folder = mkdtempSync(join(tmpdir(), 'tokenweir-pace-'));
  readonly #children: ChildProcess[] = [];

  constructor() {
    process.setMaxListeners(process.getMaxListeners() + 1).once('exit', this.close);
  }

  /** Starts a compiled script, and gives a function that sends it a message and resolves to its reply. */
  script(path: string) {
    const child = fork(path, { execArgv: [], env: {} });
    this.#children.push(child);
    return <Reply>(message: object) =>
      new Promise<Reply>((resolve, reject) => {
        child.once('message', resolve).once('exit', () => reject(new Error('A process ended early')));
        child.send(message);
      });
  }

  /** In front of one upstream's URL, or with the fields of a file. */
  async gateway(source: string | object, store = 'memory') {
    const port = await freePort();
    const args = ['serve', '--port', `${port}`, '--store', store];
    if (typeof source === 'string') args.push('--upstream', source);
    else writeFileSync(join(this.folder, 'tokenweir.yaml'), JSON.stringify(source));
    const { child, output } = startCli(args, { cwd: this.folder });
    await this.#listening(child, port, () => `The gateway did not start: ${output.stderr}`);
    return `http://127.0.0.1:${port}`;
  }

  async redis() {
    const port = await freePort();
    await this.program('redis-server', ['--bind', '127.0.0.1', '--port', `${port}`, '--save', ''], port);
    return `redis://127.0.0.1:${port}`;
  }

  async nginx(upstream: string, { perSecond, burst }: NonNullable<Scenario['nginx']>) {
    const port = await freePort();
    await this.nginxWith(
      `client_body_buffer_size 1m;
        log_format status $status;
        access_log statuses.log status;
        limit_req_zone $server_port zone=calls:1m rate=${perSecond}r/s;
        limit_req_status 429;
        server {
          listen 127.0.0.1:${port};
          location / {
            limit_req zone=calls ${burst > 0 ? `burst=${burst} nodelay` : ''};
            proxy_pass ${upstream};
          }
        }`,
      port,
    );
    const log = join(this.folder, 'statuses.log');
    return {
      url: `http://127.0.0.1:${port}`,
      refusals: () => readFileSync(log, 'utf8').split('429').length - 1,
    };
  }

  /** `settings` are the inside of its `http` block, and make it listen on `port`. */
  async nginxWith(settings: string, port: number) {
    const temporaries = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];
    writeFileSync(
      join(this.folder, 'nginx.conf'),
      `daemon off;
      master_process off;
      pid nginx.pid;
      events { worker_connections 4096; }
      http {
        ${temporaries.map((name) => `${name}_temp_path ${name};`).join(' ')}
        ${settings}
      }`,
    );
    await this.program('nginx', ['-p', this.folder, '-c', 'nginx.conf', '-e', 'error.log'], port);
  }

  readonly close = () => {
    process.off('exit', this.close);
    for (const child of this.#children) child.kill('SIGKILL');
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 3 });
  };

  async program(name: string, args: string[], port: number) {
    const child = spawn(name, args, { cwd: this.folder, stdio: ['ignore', 'ignore', 'inherit'] });
    await once(child, 'spawn').catch(() => Promise.reject(new Error(`This scenario needs ${name} on PATH`)));
    await this.#listening(child, port, () => `${name} did not start`);
  }

  async #listening(child: ChildProcess, port: number, problem: () => string) {
    this.#children.push(child);
    for (let tries = 0; tries < START_TRIES && child.exitCode === null; tries++) {
      const socket = connect(port, '127.0.0.1');
      try {
        await once(socket, 'connect');
        return;
      } catch {
        await sleep(100);
      } finally {
        socket.destroy();
      }
    }
    throw new Error(problem());
  }
}
