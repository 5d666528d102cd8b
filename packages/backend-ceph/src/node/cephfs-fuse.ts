import { type AttachmentFault, type Call, Helpers, InUse, Mounter, Refused, inject, withSignal, z } from '@hawser/sdk';
import { waitUntil, withTimeout } from '@hawser/sdk/util';
import { addressIn } from '../cluster/client-address.js';
import { configOf } from '../cluster/credentials.js';
import { type Attached, type Folder, type FolderClient, type FolderRequest, SHOWS_ROOT } from './client.js';
import { HelperWatch } from './helper-watch.js';
import { fuseMountOptions } from './options.js';
import { lacksFuse, lacksProgram } from './requirements.js';
import { type Note, type Slot, checkSocketPath } from './slot.js';
import { askCeph } from './sockets.js';

const FLUSH_MS = 10_000;
const ASK_MS = 2000;
const STALL_SECONDS = 10;

const statusSchema = z.object({
  addr_str: z.string(),
  blocklisted: z.boolean(),
  metadata: z.object({ root: z.string() }),
});

const sessionsSchema = z.object({ sessions: z.array(z.object({ state: z.string(), cap_ttl: z.string() })) });

/** The requests that OSDs have yet to answer. `age` is in seconds. */
const requestsSchema = z.object({ ops: z.array(z.object({ age: z.number() })) });

/**
 * To have the kernel drop cached names, ceph-fuse runs `mount -o remount`, and by default aborts at the fifth failure.
 * It outlives its container, whose files may be gone by then. Without the remount it only keeps more in its cache.
 */
const FATAL_REMOUNTS = ['client_die_on_failed_remount', 'client_die_on_failed_dentry_invalidate'];

const ENCRYPTED = 'ms_mode=secure';

/** ceph-fuse. */
export class CephFuse implements FolderClient {
  constructor(
    @inject(Helpers) private readonly helpers: Helpers,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(HelperWatch) private readonly watch: HelperWatch,
  ) {}

  lacks(): Promise<string | undefined> {
    return Promise.resolve(lacksProgram('ceph-fuse') ?? lacksFuse());
  }

  async mount(
    { connection, filesystem, path }: Folder,
    { slot, readOnly, settings, mountOptions }: FolderRequest,
    call: Call,
  ): Promise<string> {
    // libfuse splits an option at each comma that is not escaped, and an SELinux context has some.
    const own = mountOptions.filter((option) => option !== ENCRYPTED).map((option) => option.replaceAll(',', '\\,'));
    const options = [...fuseMountOptions(settings.fuseMountOptions), ...own, ...(readOnly ? ['ro'] : [])];
    const config = configOf(connection, { admin_socket: checkSocketPath(slot.socket) });
    const mountPoint = await this.mounter.canonical(slot.mountPoint);
    await slot.withConfig(config, (file) =>
      this.helpers.start(
        slot.name,
        [
          'ceph-fuse',
          '-f',
          `--conf=${file}`,
          `--id=${connection.login.user}`,
          `--client_fs=${filesystem}`,
          `--client_mountpoint=${path}`,
          // A fenced client must stay fenced, whatever the cluster's own settings say.
          '--client_reconnect_stale=false',
          ...FATAL_REMOUNTS.map((setting) => `--${setting}=false`),
          ...(mountOptions.includes(ENCRYPTED) ? ['--ms_client_mode=secure', '--ms_mon_client_mode=secure'] : []),
          ...options.flatMap((option) => ['-o', option]),
          mountPoint,
        ],
        { ready: () => this.mounter.table().at(mountPoint) !== undefined },
        call,
      ),
    );
    const status = await askCeph(slot.socket, { prefix: 'status' }, statusSchema, call);
    const address = addressIn(status.addr_str);
    if (address === undefined)
      throw new Refused(`ceph-fuse has the address "${status.addr_str}", which cannot be fenced.`);
    return address;
  }

  async isAlive(slot: Slot): Promise<boolean> {
    const mounted = this.mounter.table().at(await this.mounter.canonical(slot.mountPoint));
    return mounted !== undefined && (await this.helpers.find(slot.name)) !== undefined;
  }

  check({ slot, note, isSubvolume }: Attached, call: Call): Promise<AttachmentFault | undefined> {
    return this.watch.check(slot, 'ceph-fuse', call, async (brief) => {
      const { blocklisted, metadata } = await askCeph(slot.socket, { prefix: 'status' }, statusSchema, brief);
      if (blocklisted) return { state: 'dead', problem: 'Ceph has evicted and blocklisted its client.' };
      if (isSubvolume && /^\/?$/.test(metadata.root)) return SHOWS_ROOT;
      const { sessions } = await askCeph(slot.socket, { prefix: 'mds_sessions' }, sessionsSchema, brief);
      if (sessions.some(({ state }) => state === 'rejected')) {
        return { state: 'dead', problem: 'A metadata server has ended its session.' };
      }
      // The client cannot tell a server that restarts, and will take its cached data, from one that has evicted it.
      if (sessions.some(({ state }) => state === 'stale')) {
        const problem =
          'A metadata server has dropped its connection. If `ceph status` shows none that is recovering, the client ' +
          `was evicted: run \`ceph osd blocklist add ${String(note.client)}\`, and restart its pods.`;
        return { state: 'stuck', problem };
      }
      // `cap_ttl` is when the session lapses unless it is renewed. It is "0.000000" until the first answer.
      const lapsed = sessions.some(({ cap_ttl: end }) => end.includes('T') && Date.parse(end) < Date.now());
      if (lapsed)
        return { state: 'stuck', problem: 'Its session with a metadata server has lapsed. Check `ceph status`.' };
      const { ops } = await askCeph(slot.socket, { prefix: 'objecter_requests' }, requestsSchema, brief);
      return ops.some(({ age }) => age > STALL_SECONDS)
        ? {
            state: 'stuck',
            problem: `An OSD has left a request unanswered for over ${STALL_SECONDS} s. Check \`ceph status\`.`,
          }
        : undefined;
    });
  }

  async detach(slot: Slot, { client }: Note, call: Call): Promise<void> {
    await this.mounter.unmount(await this.mounter.canonical(slot.mountPoint), call);
    // This also detaches the copies of the mount in other namespaces, which would keep the client alive.
    await this.mounter.removeMountPoint(slot.mountPoint);
    // Unmounted, it writes back what it has cached, and ends. It is cut short only if it has nothing that could land.
    let pid: number | undefined;
    const ended = async (): Promise<boolean> => (pid = await this.helpers.find(slot.name)) === undefined;
    if (client !== undefined && !(await waitUntil(ended, FLUSH_MS, call.signal)) && !(await isFenced(slot, call))) {
      throw new InUse(
        `ceph-fuse (process ${String(pid)}) is still writing back, or still mounted in a container. Check \`ceph status\`, ` +
          'and try again. Killing it would lose what it has cached.',
      );
    }
    await this.helpers.stop(slot.name, call);
  }
}

/** Gives a running ceph-fuse the settings that a new one starts with. */
export async function keepAliveWithoutMount(slot: Slot, call: Call): Promise<void> {
  for (const setting of FATAL_REMOUNTS) {
    const command = { prefix: 'config set', var: setting, val: ['false'] };
    await askCeph(slot.socket, command, z.object({ success: z.string() }), call);
  }
}

async function isFenced(slot: Slot, call: Call): Promise<boolean> {
  const status = withTimeout(ASK_MS, call.signal, (signal) =>
    askCeph(slot.socket, { prefix: 'status' }, statusSchema, withSignal(call, signal)),
  );
  return (await status.catch(() => undefined))?.blocklisted === true;
}
