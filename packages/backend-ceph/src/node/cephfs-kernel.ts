import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import {
  type AttachmentFault,
  type Call,
  Executor,
  InUse,
  Mounter,
  Refused,
  inject,
  errnoOf,
  HawserError,
  InvalidArgument,
} from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import { addressIn } from '../cluster/client-address.js';
import { callOnThread, textIn } from '../native/bindings.js';
import type { Connection } from '../native/connection.js';
import { keyTooNewForKernel } from '../native/key-types.js';
import { readIfPresent } from '../read-if-present.js';
import type { AttachmentDir, ClientRecord } from './attachment-dir.js';
import { forKernel } from './connection-mode.js';
import { nameOf } from './mount-options.js';
import { type CephFsMounter, type CephFsPath, type CheckRequest, type MountRequest, SHOWS_ROOT } from './mounter.js';
import { missingModule } from './requirements.js';

const SETTLE_MS = 3000;

/** The kernel's CephFS driver. */
export class KernelCephFs implements CephFsMounter {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Mounter) private readonly mounter: Mounter,
  ) {}

  missingRequirement(call: Call, { loadModules } = { loadModules: true }): Promise<string | undefined> {
    return missingModule(this.executor, 'ceph', loadModules, call);
  }

  async mount(
    { connection, filesystem, path }: CephFsPath,
    { dir, readOnly, mode, options: wanted }: MountRequest,
    call: Call,
  ): Promise<string> {
    const { addresses, options } = await forKernel(connection, wanted, mode, call);
    if (addresses.length === 0) {
      throw new Refused(
        `No monitor of Ceph cluster ${connection.login.cluster} speaks the protocol that "ms_mode" asks for. Change it.`,
      );
    }
    const key = connection.key();
    const login = [`name=${connection.login.user}`, ...(key === undefined ? [] : [`secret=${key}`])];
    const all = [
      'mount_timeout=15',
      ...options,
      ...login,
      `mds_namespace=${filesystem}`,
      'noshare',
      ...(readOnly ? ['ro'] : []),
    ];
    await this.mounter
      .mount(`${addresses.join(',')}:${path}`, dir.mountPoint, 'ceph', all, call)
      .catch((cause: unknown) => {
        throw cause instanceof HawserError ? explainRefusal(cause, connection, wanted) : cause;
      });

    const id = Buffer.alloc(64);
    await callOnThread('getxattr', dir.mountPoint, 'ceph.client_id', id, id.length - 1);
    const address = (await this.kernelClients(dir, call)).get(`${connection.fsid}.${textIn(id)}`);
    if (address !== undefined) return address;
    throw new Refused(
      'This kernel does not report its CephFS client\'s address, so it could not be fenced. Use Linux 5.12 or later, or "mounter: fuse".',
    );
  }

  async isAlive(dir: AttachmentDir): Promise<boolean> {
    return this.mounter.table().at(await this.mounter.canonical(dir.mountPoint)) !== undefined;
  }

  async check({ dir, isSubvolume }: CheckRequest): Promise<AttachmentFault | undefined> {
    const mount = this.mounter.table().at(await this.mounter.canonical(dir.mountPoint));
    if (!mount) return { state: 'dead', problem: 'Its CephFS mount is gone.' };
    return isSubvolume && /:\/?$/.test(mount.from) ? SHOWS_ROOT : undefined;
  }

  async detach(dir: AttachmentDir, { client }: ClientRecord, call: Call): Promise<void> {
    await this.mounter.unmount(dir.mountPoint, call);
    if (client === undefined) return this.mounter.unmount(join(dir.path, 'debug'), call);
    // The client lives on while any mount namespace has the filesystem. Removing the mount point detaches its copies.
    await this.mounter.removeMountPoint(dir.mountPoint);
    const gone = async (): Promise<boolean> => ![...(await this.kernelClients(dir, call)).values()].includes(client);
    if (await waitUntil(gone, SETTLE_MS, call.signal)) return;
    throw new InUse(
      `The CephFS client ${client} is still mounted, perhaps in a container. Stop what uses it, and try again.`,
    );
  }

  /** The addresses of the kernel's Ceph clients, by `FSID.clientID`. Only debugfs has them, and a container lacks it. */
  private async kernelClients(dir: AttachmentDir, call: Call): Promise<Map<string, string | undefined>> {
    const debug = join(dir.path, 'debug');
    await this.mounter.makeMountPoint(debug, 'folder');
    try {
      await this.mounter.unmount(debug, call);
      await this.mounter.mount('debugfs', debug, 'debugfs', [], call);
      const names = readdirSync(join(debug, 'ceph'));
      return new Map(names.map((name) => [name, addressIn(readIfPresent(join(debug, 'ceph', name, 'status')))]));
    } finally {
      await this.mounter.unmount(debug, call);
    }
  }
}

/** The kernel answers ENOTSUPP (524) to a key of an unknown type, and EINVAL to one that is too long or to an option. */
function explainRefusal(cause: HawserError, connection: Connection, options: readonly string[]): Error {
  const errno = errnoOf(cause.cause);
  if (errno !== 'EINVAL' && errno !== 'errno 524') return cause;
  const names = options.map((option) => `"${nameOf(option)}"`).join(', ');
  const refusal =
    errno === 'EINVAL' && options.length > 0
      ? new InvalidArgument(`${cause.message} Check the options ${names}: \`dmesg\` says which it refused.`, { cause })
      : cause;
  return keyTooNewForKernel(connection.key(), connection.login.user, 'fuse', refusal) ?? refusal;
}
