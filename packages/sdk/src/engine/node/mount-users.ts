import { type Call, withSignal } from '../../contracts/call.js';
import { Unavailable } from '../../errors.js';
import { abortable } from '../../util/time.js';

interface User {
  readonly key: string;
  readonly stop: AbortController;
  readonly ended: Promise<unknown>;
}

/** The engine's own programs that have a volume's stage open, such as fstrim. They take no lock, and give way to an unmount. */
export class MountUsers {
  private readonly users = new Set<User>();
  private readonly unmounting = new Set<string>();

  async run<T>(key: string, call: Call, work: (call: Call) => Promise<T>): Promise<T> {
    if (this.unmounting.has(key)) throw gaveWay();
    const stop = new AbortController();
    const outcome = work(withSignal(call, AbortSignal.any([call.signal, stop.signal])));
    const user = { key, stop, ended: outcome.catch(() => undefined) };
    this.users.add(user);
    return outcome.finally(() => this.users.delete(user));
  }

  /** Stops them, and keeps others out until `unmount` has ended. Runs under the volume's lock. */
  async without(key: string, call: Call, unmount: () => Promise<void>): Promise<void> {
    this.unmounting.add(key);
    try {
      for (const { stop, ended } of [...this.users].filter((user) => user.key === key)) {
        stop.abort(gaveWay());
        await call.step('stopping a trim or a flush', () => abortable(ended, call.signal));
      }
      await unmount();
    } finally {
      this.unmounting.delete(key);
    }
  }
}

function gaveWay(): Unavailable {
  return new Unavailable('The volume is being unmounted.');
}
