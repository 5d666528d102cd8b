import { uptime } from 'node:os';
import type { Call } from '../../contracts/call.js';
import { Refused, Unavailable } from '../../errors.js';
import { FORMAT_VERSION } from '../../store/records.js';
import { waitUntil } from '../../util/time.js';
import type { DeviceUsers } from './device-users.js';
import type { Login, RecordFiles } from './records.js';
import { type Session, type Target, keyOf, sessionOf } from './transport.js';

/** A fence bans the name that the node reports, and would miss a session that has another. */
export async function refuseOtherInitiator(target: Target): Promise<void> {
  const [session, name] = [await sessionOf(target), await target.initiator()];
  if (!session || session.initiator === name) return;
  throw new Refused(
    `This node is logged in to ${keyOf(target)} as ${session.initiator}, but its name is ${name}, so it could not be ` +
      'fenced. Give it the earlier name back, or detach all volumes of that target and end the session.',
  );
}

/** Logs in and out, and knows which sessions are Hawser's own. The caller has the target's lock. */
export class Logins {
  constructor(
    private readonly records: RecordFiles<Login>,
    private readonly bootId: string,
    private readonly users: DeviceUsers,
  ) {}

  /** Makes sure that there is a session, which may be someone else's. */
  async open(target: Target, call: Call): Promise<void> {
    const own = await this.ownSession(target, call);
    const key = keyOf(target);
    const login: Login = { version: FORMAT_VERSION, bootId: this.bootId, target: key, startedAt: uptime() * 1000 };
    // Its record may not name it yet.
    if (own) return this.records.put(key, { ...login, session: own.instance });
    if (await sessionOf(target)) return;
    await this.records.put(key, login);
    const opened = await target.logIn(call).catch(async (error: unknown) => {
      if (!call.signal.aborted && !(await sessionOf(target))) await this.records.remove(key);
      throw error;
    });
    const session = await sessionOf(target);
    await (opened && session
      ? this.records.put(key, { ...login, session: session.instance })
      : this.records.remove(key));
    if (session) return;
    throw new Unavailable(
      `The kernel shows no session with ${key}. If the node is logged in to it by a host name, log out. Then try again.`,
    );
  }

  /** Logs out, unless the session is someone else's, or someone else uses one of its disks. */
  async close(target: Target, call: Call): Promise<void> {
    const session = await this.ownSession(target, call);
    if (session) {
      const use = await this.users.of(await target.devices(session), call);
      if (use) call.log.warn(`This node stays logged in to ${keyOf(target)}, since ${use}.`);
      else await target.logOut(session, call);
      if ((await sessionOf(target))?.instance === session.instance) return;
    }
    await this.records.remove(keyOf(target));
  }

  private async ownSession(target: Target, call: Call): Promise<Session | undefined> {
    const login = await this.records.get(keyOf(target));
    if (login?.bootId !== this.bootId) return undefined;
    if (login.session === undefined) {
      const left = login.startedAt + target.lateMs - uptime() * 1000;
      await call.step('waiting for a login that was cut short', () =>
        waitUntil(async () => (await sessionOf(target)) !== undefined, left, call.signal),
      );
    }
    const session = await sessionOf(target);
    return session?.instance === (login.session ?? session?.instance) ? session : undefined;
  }
}
