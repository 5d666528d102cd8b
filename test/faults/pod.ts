import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import type { Driver } from './driver.js';
import { now, record } from './history.js';
import { signal, waitsForThaw } from './machine.js';
import type { Flavor } from './sites.js';

const WRITER = fileURLToPath(new URL('writer.js', import.meta.url));
const WATCH_MS = 50;

/** One user of a volume on a node. All of its I/O is in a process of its own, and goes into the history. */
export class Pod {
  readonly folder: string;
  readonly path: string;
  running = false;
  /** The error of its last write, if that failed. */
  failure?: string;
  lastAcknowledged = 0;
  /** What the driver last said of its volume. */
  abnormal?: boolean;
  private pid?: number;
  private frozenSince?: number;
  private pending?: { start: number; block?: number; value?: string };

  constructor(
    readonly name: string,
    readonly volume: string,
    readonly node: Driver,
  ) {
    this.folder = join(node.kubeletDir, 'pods', name);
    this.path = join(this.folder, 'mount');
  }

  run({ form, parameters }: Flavor, seed: number) {
    // dm-crypt takes no request to write zeros.
    const kind = form === 'raw' && 'encrypted' in parameters ? 'crypt' : form;
    const args = [WRITER, this.path, kind, this.volume, this.name, String(seed)];
    const child = spawn(process.execPath, args, { detached: true, stdio: ['ignore', 'pipe', 'ignore'] });
    [this.pid, this.running] = [child.pid, true];
    createInterface(child.stdout).on('line', (line) => this.hear(JSON.parse(line)));
    const watch = setInterval(() => this.noteFreeze(this.running && waitsForThaw(this.pid)), WATCH_MS);
    child.on('close', () => {
      clearInterval(watch);
      this.giveUp();
    });
  }

  /** It runs on until the kernel lets go of it. */
  kill() {
    if (this.running) signal(-this.pid, 'SIGKILL');
  }

  /** The write under way, if any, gets no answer. */
  giveUp() {
    this.running = false;
    this.noteFreeze(false);
    if (this.pending?.block !== undefined) this.finish(now(), false);
  }

  private noteFreeze(isWaiting: boolean) {
    const start = this.frozenSince;
    if (!isWaiting && start !== undefined) record('frozen', { start, volume: this.volume, pod: this.name });
    this.frozenSince = isWaiting ? (start ?? now()) : undefined;
  }

  private hear({ type, ...facts }) {
    if (type === 'begin') this.pending = { start: facts.start, block: facts.block, value: facts.value };
    else if (type === 'end') this.finish(facts.end, !facts.error, facts.error);
    else record(type, { ...facts, volume: this.volume, pod: this.name });
  }

  private finish(end: number, ok: boolean, error?: string) {
    record('write', { ...this.pending, end, ok, error, volume: this.volume, pod: this.name, node: this.node.name });
    [this.pending, this.failure] = [undefined, error];
    if (ok) this.lastAcknowledged = end;
  }
}
