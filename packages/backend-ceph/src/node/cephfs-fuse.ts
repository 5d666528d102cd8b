import { type AttachmentFault, type Call, Helpers, InUse, Mounter, Refused, inject, withSignal, z } from '@hawser/sdk';
import { waitUntil, withTimeout } from '@hawser/sdk/util';
import { addressIn } from '../cluster/client-address.js';
import { configOf } from '../cluster/credentials.js';
import { queryAdminSocket } from './admin-socket.js';
import { type AttachmentDir, type ClientRecord, checkSocketPath } from './attachment-dir.js';
import { modeSettings, withoutModes } from './connection-mode.js';
import { HelperProbe } from './helper-probe.js';
import { type CephFsMounter, type CephFsPath, type CheckRequest, type MountRequest, SHOWS_ROOT } from './mounter.js';
import { missingFuse, missingProgram } from './requirements.js';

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

/** ceph-fuse. */
export class CephFuse implements CephFsMounter {
  constructor(
    @inject(Helpers) private readonly helpers: Helpers,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(HelperProbe) private readonly probe: HelperProbe,
  ) {}

  missingRequirement(): Promise<string | undefined> {
    return Promise.resolve(missingProgram('ceph-fuse') ?? missingFuse());
  }

  async mount(
    { connection, filesystem, path }: CephFsPath,
    { dir, readOnly, mode, options: wanted }: MountRequest,
    call: Call,
  ): Promise<string> {
    // libfuse splits an option at each comma that is not escaped, and an SELinux context has some.
    const options = [
      ...withoutModes(wanted).map((option) => option.replaceAll(',', '\\,')),
      ...(readOnly ? ['ro'] : []),
    ];
    const config = configOf(connection, { admin_socket: checkSocketPath(dir.socket), ...modeSettings(mode) });
    const mountPoint = await this.mounter.canonical(dir.mountPoint);
    await dir.withConfig(config, (file) =>
      this.helpers.start(
        dir.name,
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
          ...options.flatMap((option) => ['-o', option]),
          mountPoint,
        ],
        { ready: () => this.mounter.table().at(mountPoint) !== undefined },
        call,
      ),
    );
    const status = await queryAdminSocket(dir.socket, { prefix: 'status' }, statusSchema, call);
    const address = addressIn(status.addr_str);
    if (address === undefined)
      throw new Refused(`ceph-fuse has the address "${status.addr_str}", which cannot be fenced.`);
    return address;
  }

  async isAlive(dir: AttachmentDir): Promise<boolean> {
    const mounted = this.mounter.table().at(await this.mounter.canonical(dir.mountPoint));
    return mounted !== undefined && (await this.helpers.find(dir.name)) !== undefined;
  }

  check({ dir, record, isSubvolume }: CheckRequest, call: Call): Promise<AttachmentFault | undefined> {
    return this.probe.check(dir, 'ceph-fuse', call, async (shortCall) => {
      const { blocklisted, metadata } = await queryAdminSocket(
        dir.socket,
        { prefix: 'status' },
        statusSchema,
        shortCall,
      );
      if (blocklisted) return { state: 'dead', problem: 'Ceph has evicted and blocklisted its client.' };
      if (isSubvolume && /^\/?$/.test(metadata.root)) return SHOWS_ROOT;
      const { sessions } = await queryAdminSocket(dir.socket, { prefix: 'mds_sessions' }, sessionsSchema, shortCall);
      if (sessions.some(({ state }) => state === 'rejected')) {
        return { state: 'dead', problem: 'A metadata server has ended its session.' };
      }
      // The client cannot tell a server that restarts, and will take its cached data, from one that has evicted it.
      if (sessions.some(({ state }) => state === 'stale')) {
        const problem =
          'A metadata server has dropped its connection. If `ceph status` shows none that is recovering, the client ' +
          `was evicted: run \`ceph osd blocklist add ${String(record.client)}\`, and restart its pods.`;
        return { state: 'stuck', problem };
      }
      // `cap_ttl` is when the session lapses unless it is renewed. It is "0.000000" until the first answer.
      const lapsed = sessions.some(({ cap_ttl: end }) => end.includes('T') && Date.parse(end) < Date.now());
      if (lapsed)
        return { state: 'stuck', problem: 'Its session with a metadata server has lapsed. Check `ceph status`.' };
      const { ops } = await queryAdminSocket(dir.socket, { prefix: 'objecter_requests' }, requestsSchema, shortCall);
      return ops.some(({ age }) => age > STALL_SECONDS)
        ? {
            state: 'stuck',
            problem: `An OSD has left a request unanswered for over ${STALL_SECONDS} s. Check \`ceph status\`.`,
          }
        : undefined;
    });
  }

  async detach(dir: AttachmentDir, { client }: ClientRecord, call: Call): Promise<void> {
    await this.mounter.unmount(await this.mounter.canonical(dir.mountPoint), call);
    // This also detaches the copies of the mount in other namespaces, which would keep the client alive.
    await this.mounter.removeMountPoint(dir.mountPoint);
    // Once unmounted, it writes back its cache and exits. It is killed only if it never served the volume or is fenced.
    let pid: number | undefined;
    const ended = async (): Promise<boolean> => (pid = await this.helpers.find(dir.name)) === undefined;
    if (client !== undefined && !(await waitUntil(ended, FLUSH_MS, call.signal)) && !(await isFenced(dir, call))) {
      throw new InUse(
        `ceph-fuse (process ${String(pid)}) is still writing back, or still mounted in a container. Check \`ceph status\`, ` +
          'and try again. Killing it would lose what it has cached.',
      );
    }
    await this.helpers.stop(dir.name, call);
  }
}

/** Gives a running ceph-fuse the settings that a new one starts with. */
export async function ignoreFailedRemounts(dir: AttachmentDir, call: Call): Promise<void> {
  for (const setting of FATAL_REMOUNTS) {
    const command = { prefix: 'config set', var: setting, val: ['false'] };
    await queryAdminSocket(dir.socket, command, z.object({ success: z.string() }), call);
  }
}

async function isFenced(dir: AttachmentDir, call: Call): Promise<boolean> {
  const status = withTimeout(ASK_MS, call.signal, (signal) =>
    queryAdminSocket(dir.socket, { prefix: 'status' }, statusSchema, withSignal(call, signal)),
  );
  return (await status.catch(() => undefined))?.blocklisted === true;
}
