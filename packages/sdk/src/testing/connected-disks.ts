import { readFile, readdir } from 'node:fs/promises';
import { type Replacement, wrap } from '../backend/replacements.js';
import type { RemoteDisk } from '../contracts/remote-disk.js';
import type { Ref } from '../contracts/volume-manager.js';
import { undefinedIfMissing } from '../errors.js';
import { Connectors } from '../host/connectors/connectors.js';

/** Where sysfs has each kind's sessions, and the file of a session that names its target. */
const SESSIONS = { iscsi: ['/sys/class/iscsi_session', 'targetname'], nvme: ['/sys/class/nvme', 'subsysnqn'] } as const;

/** Remembers what one engine has connected to, so that the kit can tell its devices and sessions from others'. */
export class ConnectedDisks {
  /** Each volume's disk, and the sessions that its target had before. */
  readonly byRef: Map<Ref, { disk: RemoteDisk; before: readonly string[] }> = new Map();

  wrapper(): Replacement {
    return wrap(Connectors, (inner) => ({
      connect: async (ref, disk, options, call) => {
        if (!this.byRef.has(ref)) this.byRef.set(ref, { disk, before: await sessionsTo(disk) });
        return inner.connect(ref, disk, options, call);
      },
    }));
  }
}

/** Names the kernel's sessions to a disk's target. */
export async function sessionsTo(disk: RemoteDisk): Promise<string[]> {
  if (disk.kind === 'disk') return [];
  const [folder, file] = SESSIONS[disk.kind];
  const target = disk.kind === 'iscsi' ? disk.iqn : disk.nqn;
  const found = [];
  for (const name of (await readdir(folder).catch(undefinedIfMissing)) ?? []) {
    // Other programs' sessions come and go while this reads.
    const text = await readFile(`${folder}/${name}/${file}`, 'utf8').catch(() => '');
    if (text.trim() === target) found.push(`${name} to ${target}`);
  }
  return found;
}
