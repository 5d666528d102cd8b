import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';

const run = promisify(execFile);

/** Options of `tgtadm`, without their dashes. */
type Options = Readonly<Record<string, string | number>>;

/** A private tgtd, the iSCSI target of the package `tgt`. It needs no root, and no kernel module. */
export class Tgtd {
  private constructor(
    private readonly child: ChildProcess,
    private readonly env: NodeJS.ProcessEnv,
  ) {}

  /** Listens on `portal`, `ADDRESS:PORT`, and nowhere else. Its socket and `tgtd.log` go into `dir`. */
  static async start(dir: string, portal: string): Promise<{ tgtd: Tgtd; port: number }> {
    const env = { PATH: `${process.env.PATH}:/usr/sbin`, TGT_IPC_SOCKET: join(dir, 'tgtd') };
    const log = await open(join(dir, 'tgtd.log'), 'a');
    // If its first portal cannot be bound, tgtd listens on every address. So that one is a port that is always free.
    const args = ['--foreground', '--nr_iothreads', '2', '--iscsi', 'portal=127.0.0.1:0'];
    // tgtd ignores SIGTERM, and would outlive a parent that was killed.
    const child = spawn('setpriv', ['--pdeathsig=KILL', 'tgtd', ...args], { env, stdio: ['ignore', log.fd, log.fd] });
    await once(child, 'spawn').finally(() => log.close());
    const tgtd = new Tgtd(child, env);
    try {
      while (!(await tgtd.portal().catch(() => undefined))) {
        if (child.exitCode !== null) throw new Error(`tgtd ended. Install the package tgt, or see ${dir}/tgtd.log.`);
        await sleep(20);
      }
      await tgtd.admin('portal', 'delete', { param: `portal=${await tgtd.portal()}` });
      await tgtd.admin('portal', 'new', { param: `portal=${portal}` });
      return { tgtd, port: Number((await tgtd.portal())?.split(':').at(-1)) };
    } catch (error) {
      await tgtd.stop();
      throw error;
    }
  }

  async admin(mode: string, op: string, options: Options = {}): Promise<string> {
    const args = Object.entries({ lld: 'iscsi', mode, op, ...options }).map(([key, value]) => `--${key}=${value}`);
    return (await run('tgtadm', args, { env: this.env })).stdout;
  }

  /** Has a logical unit take its file's new size. tgtd reads that only on opening, which it does while offline. */
  async reopen(tid: number, lun: number, file: string): Promise<void> {
    await this.admin('logicalunit', 'update', { tid, lun, params: `online=0,path=${file}` });
  }

  async connections(tid: number, initiator: string): Promise<Options[]> {
    const listing = await this.admin('conn', 'show', { tid });
    return [...listing.matchAll(/Session: (\d+)\s+Connection: (\d+)\s+Initiator: (\S+)/g)]
      .filter((match) => match[3] === initiator)
      .map(([, sid = '', cid = '']) => ({ tid, sid, cid }));
  }

  /** Closes an initiator's connections to a target, and waits until tgtd has finished the commands that they sent. */
  async disconnect(tid: number, initiator: string): Promise<void> {
    for (;;) {
      const [connection] = await this.connections(tid, initiator);
      if (!connection) return;
      // This fails if the connection has just gone, which the next listing shows.
      await this.admin('conn', 'delete', connection).catch(() => undefined);
      await sleep(10);
    }
  }

  async removeTarget(tid: number, initiator: string): Promise<void> {
    await this.admin('target', 'update', { tid, name: 'state', value: 'offline' });
    await this.disconnect(tid, initiator);
    // tgtd refuses this if a login that was under way has become a session meanwhile.
    await this.admin('target', 'delete', { tid });
  }

  /** Holds back all I/O while `work` runs. */
  async paused<T>(work: () => Promise<T>): Promise<T> {
    this.child.kill('SIGSTOP');
    return work().finally(() => this.child.kill('SIGCONT'));
  }

  async stop(): Promise<void> {
    if (this.child.kill('SIGKILL')) await once(this.child, 'exit');
  }

  private async portal(): Promise<string | undefined> {
    return /^Portal: ([^,]+)/.exec(await this.admin('portal', 'show'))?.[1];
  }
}
