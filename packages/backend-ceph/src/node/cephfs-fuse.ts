import { type Call, Helpers, InUse, Mounter, Refused, inject, waitUntil, withTimeout, z } from '@hawser/sdk';
import { configOf } from '../cluster/credentials.js';
import { type Folder, type FolderClient, type Request, addressIn, lacksFuse, lacksProgram } from './client.js';
import { fuseMountOptions } from './options.js';
import type { Note, Slot } from './slot.js';
import { askCeph, checkSocketPath } from './sockets.js';

const FLUSH_MS = 10_000;
const ASK_MS = 2000;

const fencedStatus = z.object({ blocklisted: z.literal(true) });

/** ceph-fuse. */
export class CephFuse implements FolderClient {
  constructor(
    @inject(Helpers) private readonly helpers: Helpers,
    @inject(Mounter) private readonly mounter: Mounter,
  ) {}

  lacks(): Promise<string | undefined> {
    return Promise.resolve(lacksProgram('ceph-fuse') ?? lacksFuse());
  }

  async mount(
    { connection, filesystem, path }: Folder,
    { slot, readOnly, settings }: Request,
    call: Call,
  ): Promise<string> {
    const options = [...fuseMountOptions(settings.fuseMountOptions), ...(readOnly ? ['ro'] : [])];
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
          ...options.flatMap((option) => ['-o', option]),
          mountPoint,
        ],
        { ready: () => this.mounter.table().at(mountPoint) !== undefined },
        call,
      ),
    );
    const status = z.object({ addr_str: z.string() }).parse(await askCeph(slot.socket, 'status', call));
    const address = addressIn(status.addr_str);
    if (address === undefined)
      throw new Refused(`ceph-fuse has the address "${status.addr_str}", which cannot be fenced.`);
    return address;
  }

  async isAlive(slot: Slot): Promise<boolean> {
    const mounted = this.mounter.table().at(await this.mounter.canonical(slot.mountPoint));
    return mounted !== undefined && (await this.helpers.find(slot.name)) !== undefined;
  }

  async detach(slot: Slot, { client }: Note, call: Call): Promise<void> {
    await this.mounter.unmount(await this.mounter.canonical(slot.mountPoint), call);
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

async function isFenced(slot: Slot, call: Call): Promise<boolean> {
  const status = withTimeout(ASK_MS, call.signal, (signal) => askCeph(slot.socket, 'status', { ...call, signal }));
  return fencedStatus.safeParse(await status.catch(() => undefined)).success;
}
