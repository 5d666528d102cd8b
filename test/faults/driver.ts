import { spawn } from 'node:child_process';
import { appendFileSync, existsSync, mkdirSync, readdirSync, renameSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from '@hawser/frontend-csi/client';
import type { DataDisk } from './data-disk.js';
import { record } from './history.js';
import { run, signal, until } from './machine.js';

export interface DriverOptions {
  name: string;
  role: 'all' | 'controller' | 'node';
  backend: string;
  args: string[];
  /** The `hawser.cjs` to run. */
  hawser: string;
  dir: string;
  logFile: string;
  disk?: DataDisk;
}

/** Runs a command where kubelet's folder is an empty one, as in a container that was not given the real one. */
const BLIND = 'mount -t tmpfs none "$0" && mount --make-shared "$0" && mkdir "$0/plugins_registry" && exec "$@"';

/** A `hawser serve`, which is started again whenever it ends, as a container is. */
export class Driver {
  readonly name: string;
  readonly dataDir: string;
  readonly kubeletDir: string;
  readonly stateFile: string;
  readonly disk?: DataDisk;
  readonly client: ReturnType<typeof connect>;
  /** The suite has damaged the state file, so the driver may refuse to run. */
  damaged = false;
  /** How often the suite has cleared this node's mounts by hand, which makes void the answers then on their way. */
  resets = 0;
  private readonly endpoint: string;
  private process?: { pid: number; serving: boolean; killed: boolean };
  private wanted: 'down' | 'up' | 'blind' = 'down';

  constructor(readonly options: DriverOptions) {
    const { name, dir, disk, backend } = options;
    [this.name, this.disk] = [name, disk];
    this.dataDir = join(disk?.path ?? dir, 'data');
    this.kubeletDir = join(dir, 'kubelet');
    this.stateFile = join(this.dataDir, 'engine', backend, 'state.mdb');
    this.endpoint = `unix://${join(dir, 'csi.sock')}`;
    this.client = connect(this.endpoint);
  }

  /** Gives the node a disk of its own for kubelet's folder. */
  async prepare() {
    mkdirSync(this.kubeletDir, { recursive: true });
    await run('mount', '-t', 'tmpfs', '--make-shared', 'node', this.kubeletDir);
    for (const folder of ['plugins_registry', 'plugins', 'pods']) mkdirSync(join(this.kubeletDir, folder));
  }

  async start(how: 'up' | 'blind' = 'up') {
    this.wanted = how;
    this.launch();
    const answers = () =>
      this.process?.serving && this.client.identity.probe({}, { timeoutMs: 5000 }).catch(() => false);
    if (!(await until(answers, 300_000))) throw new Error(`${this.name} does not start. See ${this.options.logFile}.`);
  }

  async kill() {
    this.wanted = 'down';
    if (!this.process) return;
    this.process.killed = true;
    signal(-this.process.pid, 'SIGKILL');
    await until(() => !this.process);
  }

  get pid() {
    return this.process?.pid;
  }

  /** Each freeze has a record there while it lasts. */
  get isFreezing() {
    const folder = join(dirname(this.stateFile), 'frozen');
    return existsSync(folder) && readdirSync(folder).length > 0;
  }

  private launch() {
    if (this.process || this.wanted === 'down') return;
    const { hawser, backend, role, args, logFile } = this.options;
    const flags = { backend, role, endpoint: this.endpoint, 'node-id': this.name, 'data-dir': this.dataDir };
    const [program, ...words] = [
      ...(this.wanted === 'blind' ? ['unshare', '--mount', 'sh', '-c', BLIND, this.kubeletDir] : []),
      ...[process.execPath, hawser, 'serve', ...args],
      ...Object.entries(flags).flatMap(([flag, value]) => [`--${flag}`, value]),
      ...(role === 'controller' ? [] : ['--kubelet-dir', this.kubeletDir]),
    ];
    // A back end is looked for from the working directory, so each build runs in its own folder.
    const child = spawn(program, words, { cwd: dirname(hawser), detached: true, stdio: ['ignore', 'pipe', 'pipe'] });
    const state = (this.process = { pid: child.pid, serving: false, killed: false });
    let said = '';
    child.stdout.on('data', (text) => (state.serving ||= String(text).includes('serving')));
    child.stderr.on('data', (text) => {
      said = (said + text).slice(-2000);
      appendFileSync(logFile, text);
    });
    child.on('exit', async (code, signalName) => {
      state.serving = false;
      // For its last words. A child that it left may keep the pipe open.
      await until(() => child.stderr.readableEnded, 1000, 5);
      const refused = this.damaged && code !== null && said.includes('state.mdb');
      const cause = state.killed ? 'killed' : refused ? 'refused' : 'itself';
      const how = signalName ?? `code ${code}: ${said.trim().slice(-400)}`;
      record('exit', { driver: this.name, cause, how });
      if (this.damaged && !state.killed) this.moveStateAside();
      this.process = undefined;
      await sleep(cause === 'itself' ? 1000 : 0);
      this.launch();
    });
  }

  /** What the driver advises for a damaged state file. */
  private moveStateAside() {
    this.damaged = false;
    renameSync(this.stateFile, `${this.stateFile}.damaged`);
  }
}
