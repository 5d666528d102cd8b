import { type Call, backgroundCall } from '../../contracts/call.js';
import { Unavailable } from '../../errors.js';
import type { Mount } from '../../host/mount-table.js';
import { abortable } from '../../util/time.js';
import { KernelView } from './kernel-view.js';
import { deviceOf } from './layers/records.js';
import type { NodeCore } from './node-core.js';
import { FREEZE_MS, type Held } from './work.js';

const FLUSH_PASSES = 3;

/** The freezes that controllers have asked of this node. They take no lock: an unmount ends them. */
export class Freezes {
  private readonly open = new Map<string, { thaw: () => void; held: Promise<boolean> }>();

  constructor(private readonly node: NodeCore) {}

  canFreeze(held: Held): boolean {
    return this.mountOf(held) !== undefined;
  }

  /**
   * A freeze does this too, but with the writers waiting, and the kernel cannot be interrupted at it. So this throws unless
   * writing out what came in meanwhile is quick.
   */
  async flush(held: Held, call: Call): Promise<void> {
    const { executor, mountUsers } = this.node;
    const { path } = this.requireMount(held);
    for (let pass = 0; pass < FLUSH_PASSES; pass += 1) {
      const began = performance.now();
      await mountUsers.run(held.key, call, (using) => executor.run(['sync', '--file-system', '--', path], using));
      if (performance.now() - began < FREEZE_MS / 2) return;
    }
    throw new Unavailable('Its storage is too slow for its writers, so a freeze would take too long.');
  }

  async freeze(request: Held & { readonly id: string }, call: Call): Promise<void> {
    const mount = this.requireMount(request);
    // It outlasts the call that asks for it.
    const stop = new AbortController();
    const frozen = new Promise<void>((resolve, reject) => {
      let thaw = (): void => stop.abort();
      const whileFrozen = ({ signal }: Call, isOwn = true): Promise<void> => {
        if (!isOwn) throw new Unavailable('Something else has frozen it, and may thaw it at any time.');
        resolve();
        return abortable(new Promise<void>((thawed) => (thaw = thawed)), signal);
      };
      const ended = this.node.freezer.during([mount], FREEZE_MS, backgroundCall(call.log, stop.signal), whileFrozen);
      this.open.set(request.id, {
        thaw: () => thaw(),
        held: ended.then(
          () => true,
          () => false,
        ),
      });
      ended.catch(reject).finally(() => this.open.delete(request.id));
    });
    await abortable(frozen, call.signal).catch((error: unknown) => {
      stop.abort();
      throw error;
    });
  }

  async thaw(id: string): Promise<boolean> {
    const freeze = this.open.get(id);
    freeze?.thaw();
    return (await freeze?.held) ?? false;
  }

  private requireMount(held: Held): Mount {
    const mount = this.mountOf(held);
    if (mount) return mount;
    throw new Unavailable('Its filesystem is no longer mounted.');
  }

  private mountOf({ key, token }: Held): Mount | undefined {
    const record = this.node.journal.get(key);
    if (record?.holder.token !== token || record.phase !== 'ready')
      throw new Unavailable(`Node ${this.node.machine.node} is attaching or detaching it.`);
    const mount = deviceOf(record) === undefined ? undefined : new KernelView(this.node, record).visibleMount();
    return mount?.root === '/' ? mount : undefined;
  }
}
