import { CONFIG, type Call, type Diagnostics, type Finding, Machine, formatSize, inject, messageOf } from '@hawser/sdk';
import { checkEviction } from './cephfs/eviction.js';
import { pendingPurges } from './cephfs/purges.js';
import { volumeRecords } from './cephfs/volume-records.js';
import { ConnectionCache } from './cluster/connection-cache.js';
import { credentialsFor } from './cluster/credentials.js';
import { listFilesystems } from './cluster/maps.js';
import { type CephCluster, ClusterRegistry } from './cluster/registry.js';
import type { Config } from './config.js';
import { checkRightToFence } from './fencing/blocklist.js';
import { healthOf } from './inventory.js';
import { loadLibraries } from './native/bindings.js';
import { ignore } from './native/ceph-error.js';
import type { Connection } from './native/connection.js';
import { MounterRegistry } from './node/mounter-registry.js';
import { imagePools } from './rbd/images.js';
import { awaitingRemoval } from './rbd/reaper.js';

/** Runs one check. The last sentence of this back end's errors says what to do, so it becomes the remedy. */
async function check(
  name: string,
  ifFailed: Finding['status'],
  work: () => string | Promise<string>,
): Promise<Finding> {
  try {
    return { check: name, status: 'ok', detail: await work() };
  } catch (error) {
    const [, detail = messageOf(error), remedy = 'See docs/ceph.md.'] = /^(.+\.) (.+)$/s.exec(messageOf(error)) ?? [];
    return { check: name, status: ifFailed, detail, remedy };
  }
}

/** Ceph's part of `hawser doctor`. */
export class CephDiagnostics implements Diagnostics {
  /** Looking for a mounter can run `modprobe`, so one that was found is not looked for again. */
  private canAttach = false;

  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
    @inject(CONFIG) private readonly config: Config,
    @inject(MounterRegistry) private readonly registry: MounterRegistry,
  ) {}

  async checkSetup(call: Call): Promise<Finding[]> {
    const key = await check('Ceph key', 'failure', () => {
      const { user, key: own } = credentialsFor({}, this.config);
      return own === undefined ? 'The driver has no key of its own.' : `The key of client.${user} can be used.`;
    });
    if (this.machine.role === 'controller' || this.canAttach) return [key];
    const mounters = await this.checkMounters(call);
    this.canAttach = mounters.some(({ status }) => status === 'ok');
    if (this.canAttach) return [key];
    const detail = mounters.map((finding) => finding.detail).join(' ');
    const remedy = 'Install what one of them needs on the node, or correct the setting "mounter" or "cephfsMounter".';
    return [key, { check: 'Ceph mounters', status: 'failure', detail, remedy }];
  }

  async diagnose(call: Call): Promise<Finding[]> {
    let clusters: CephCluster[] = [];
    const findings = [
      await check('Ceph libraries', 'failure', () => {
        loadLibraries();
        return 'librados and librbd load.';
      }),
      await check('Ceph clusters', 'failure', () => {
        clusters = this.clusters.all();
        if (clusters.length === 0) this.clusters.forClass(undefined);
        return `Configured: ${clusters.map(({ id }) => id).join(', ')}.`;
      }),
    ];
    if (findings.at(-1)?.status === 'ok') {
      for (const { id, problem } of this.clusters.unusable()) {
        findings.push(await check(`Ceph cluster ${id}`, 'failure', () => Promise.reject(new Error(problem))));
      }
    }
    if (this.machine.role !== 'controller') findings.push(...(await this.checkMounters(call)));
    // `Lifecycle.stop` is not called after a diagnosis, so it opens and closes its own connections.
    const connections = new ConnectionCache(this.config, this.clusters);
    const examined = await Promise.all(clusters.map((cluster) => this.examine(cluster, connections, call)));
    await connections.close();
    return [...findings, ...examined.flat()];
  }

  private async checkMounters(call: Call): Promise<Finding[]> {
    const { registry } = this;
    return [
      await check('RBD mounter', 'failure', async () => `Using ${await registry.chooseForRbd({}, call, false)}.`),
      await check('CephFS mounter', 'warning', async () => `Using ${await registry.chooseForCephFs({}, call, false)}.`),
    ];
  }

  private async examine(cluster: CephCluster, connections: ConnectionCache, call: Call): Promise<Finding[]> {
    const connecting = connections.to(cluster, call);
    const login = await check(`Ceph cluster ${cluster.id}`, 'failure', async () => {
      const { fsid, login } = await connecting;
      return `Connected to ${fsid} as client.${login.user}.`;
    });
    if (login.status !== 'ok') return [login];
    return [
      login,
      await check(`Fencing in ${cluster.id}`, 'warning', async () => {
        await checkRightToFence(await connecting, call);
        return 'The user may blocklist a client, and lift that.';
      }),
      await check(`Dead CephFS clients in ${cluster.id}`, 'warning', async () => checkEviction(await connecting, call)),
      await check(`Health of ${cluster.id}`, 'warning', async () => {
        const problems = await healthOf(await connecting, call);
        if (problems.length === 0) return 'HEALTH_OK.';
        throw new Error(`${problems.map(({ message }) => message).join('; ')}. Run \`ceph health detail\`.`);
      }),
      await check(`Deleted volumes in ${cluster.id}`, 'warning', async () => {
        const places = await this.stillFreeing(cluster, await connecting, call);
        if (places.length === 0) return 'No deleted volume is known to take space.';
        throw new Error(
          `Space is still to be freed: ${places.join('; ')}. Wait, or delete the snapshots and clones that need it.`,
        );
      }),
    ];
  }

  private async stillFreeing(cluster: CephCluster, connection: Connection, call: Call): Promise<string[]> {
    const places: string[] = [];
    for (const pool of await imagePools(connection, cluster.radosNamespace, call)) {
      const { count, bytes } = (await awaitingRemoval(pool, call)) ?? {};
      const size = bytes === undefined ? '' : ` (${formatSize(bytes)})`;
      if (count) places.push(`${count}${size} in pool ${pool.path('')}`);
    }
    if (this.machine.role === 'node') return places;
    for (const filesystem of (await listFilesystems(connection, call).catch(ignore('EACCES'))) ?? []) {
      const context = { cluster, connection, filesystem };
      if (!(await (await volumeRecords(context, call)).wereEverUsed(call))) continue;
      const count = await pendingPurges(context, call).catch(ignore('EACCES'));
      if (count) places.push(`${count} in CephFS ${filesystem.name}`);
    }
    return places;
  }
}
