import { existsSync } from 'node:fs';
import { type Call, type Diagnostics, type Finding, Machine, type PoolReport, inject, messageOf } from '@hawser/sdk';
import { ZVOL_ID } from './attachments.js';
import { type DatasetSummary, describeReplica } from './dataset.js';
import { FULL, READ_ONLY, ZfsInventory } from './inventory.js';
import { checkLibrary, isModuleLoaded } from './libzfs-core.js';
import { Zfs } from './zfs.js';

/** ZFS slows down markedly in a pool that is fuller than this. */
const NEARLY_FULL = 0.9;

const MAKE_ROOM = 'Delete volumes or snapshots, add disks, or raise its quota.';
const REMEDIES: Readonly<Record<string, string>> = {
  [FULL]: MAKE_ROOM,
  [READ_ONLY]: 'Export it, and import it writable.',
};

export class ZfsDiagnostics implements Diagnostics {
  private isSetUp = false;

  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(ZfsInventory) private readonly inventory: ZfsInventory,
  ) {}

  async diagnose(call: Call): Promise<readonly Finding[]> {
    // Any ZFS command would load the module, and this must change nothing.
    if (!isModuleLoaded()) return [NO_MODULE];
    try {
      checkLibrary();
      const versions = (await this.zfs.rows(['zfs', 'version'], call)).flat();
      const { pools } = await this.inventory.describe(call);
      const isReadable = pools.every(({ health }) => health !== 'failed');
      const replicas = isReadable ? (await this.zfs.all('filesystem,volume', call)).filter((one) => one.isReplica) : [];
      return [
        diagnoseVersions(versions),
        diagnoseZvolTool(),
        ...(pools.length > 0 ? pools.map(diagnosePool) : [NO_POOL]),
        ...diagnoseReplicas(replicas),
      ];
    } catch (error) {
      return [unusable(error)];
    }
  }

  /** A controller only passes calls on to the nodes. */
  async checkSetup(call: Call): Promise<readonly Finding[]> {
    if (this.machine.role === 'controller' || this.isSetUp) return [];
    try {
      // On a node that has never had a pool, this is what loads the module.
      await this.zfs.run(['zfs', 'version'], call);
      checkLibrary();
      this.isSetUp = true;
      return [];
    } catch (error) {
      return [isModuleLoaded() ? unusable(error) : NO_MODULE];
    }
  }
}

const NO_MODULE: Finding = {
  check: 'ZFS module',
  status: 'failure',
  detail: 'The ZFS kernel module is not loaded.',
  remedy:
    'Install OpenZFS 2.1 or later on the node, and run "modprobe zfs". Or keep the driver off this node, with spec.placement.node.',
};

function unusable(error: unknown): Finding {
  const remedy = "Install ZFS's commands and libraries, and run Hawser as root with the node's /dev and processes.";
  return { check: 'ZFS commands', status: 'failure', detail: messageOf(error), remedy };
}

const NO_POOL: Finding = {
  check: 'ZFS pools',
  status: 'warning',
  detail: 'No pool is imported, so this node can have no volumes.',
  remedy: 'Run "zpool import" or "zpool create", or apply a StoragePool.',
};

/** Takes the lines of `zfs version`: the commands' version, then the module's. */
export function diagnoseVersions(lines: readonly string[]): Finding {
  const finding = { check: 'ZFS version', detail: lines.join(', ') };
  const releases = lines.map((line) => {
    const [, major, minor] = /-(\d+)\.(\d+)/.exec(line) ?? [];
    return Number(major) * 100 + Number(minor);
  });
  if (!releases.every((release) => release >= 201)) {
    return { ...finding, status: 'failure', remedy: 'Upgrade to OpenZFS 2.1 or later.' };
  }
  if (new Set(releases).size === 1) return { ...finding, status: 'ok' };
  return {
    ...finding,
    status: 'warning',
    remedy: "Make ZFS's commands and its module the same release. After an upgrade, that takes a reboot.",
  };
}

/** Replicas are normal on a node that takes backups. They are listed to help somebody who looks for a missing volume. */
function diagnoseReplicas([first, ...others]: readonly DatasetSummary[]): Finding[] {
  if (!first) return [];
  const more = others.length > 0 ? ` The same goes for ${others.length} more.` : '';
  return [{ check: 'replicas', status: 'ok', detail: describeReplica(first.name) + more }];
}

function diagnoseZvolTool(): Finding {
  const check = 'zvol devices';
  if (existsSync(ZVOL_ID)) return { check, status: 'ok', detail: `${ZVOL_ID} is installed.` };
  const detail = `${ZVOL_ID} is missing, so only datasets can be mounted.`;
  return { check, status: 'warning', detail, remedy: "Install OpenZFS's udev helpers where Hawser runs." };
}

export function diagnosePool({ name, size, free, health, problem }: PoolReport): Finding {
  const check = `pool ${name}`;
  if (health !== 'healthy') {
    const status = health === 'failed' ? 'failure' : 'warning';
    return {
      check,
      status,
      detail: problem ?? health,
      remedy: REMEDIES[problem ?? ''] ?? 'Replace or reconnect its disks, then run "zpool clear".',
    };
  }
  const share = 1 - free / size;
  const detail = `It is healthy, and ${Math.round(share * 100)}% is used or reserved.`;
  if (share < NEARLY_FULL) return { check, status: 'ok', detail };
  return { check, status: 'warning', detail, remedy: MAKE_ROOM };
}
