import { CONFIG, type Call, type Diagnostics, type Finding, Machine, formatSize, inject, messageOf } from '@hawser/sdk';
import { pendingPurges } from './cephfs/purges.js';
import { volumeRecords } from './cephfs/volume-records.js';
import { type Cluster, Clusters } from './cluster/clusters.js';
import { Connections } from './cluster/connections.js';
import { listFilesystems } from './cluster/maps.js';
import type { Config } from './config.js';
import { checkRightToFence } from './fencing/blocklist.js';
import { healthOf } from './inventory.js';
import { loadLibraries } from './native/bindings.js';
import { ignore } from './native/ceph-error.js';
import type { Connection } from './native/connection.js';
import { Clients } from './node/clients.js';
import { imagePools } from './rbd/images.js';
import { awaitingRemoval } from './rbd/reaper.js';

/** This back end's errors end with their remedy. */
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
  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(Clusters) private readonly clusters: Clusters,
    @inject(CONFIG) private readonly config: Config,
    @inject(Clients) private readonly clients: Clients,
  ) {}

  async diagnose(call: Call): Promise<Finding[]> {
    let clusters: Cluster[] = [];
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
    if (this.machine.role !== 'controller') {
      findings.push(
        await check(
          'RBD mounter',
          'failure',
          async () => `Using ${await this.clients.chooseForImage({}, call, false)}.`,
        ),
        await check(
          'CephFS mounter',
          'warning',
          async () => `Using ${await this.clients.chooseForFolder({}, call, false)}.`,
        ),
      );
    }
    // Nothing stops the back end after a diagnosis, so it has connections of its own.
    const connections = new Connections(this.config, this.clusters);
    const examined = await Promise.all(clusters.map((cluster) => this.examine(cluster, connections, call)));
    await connections.close();
    return [...findings, ...examined.flat()];
  }

  private async examine(cluster: Cluster, connections: Connections, call: Call): Promise<Finding[]> {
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
      await check(`Health of ${cluster.id}`, 'warning', async () => {
        const problems = await healthOf(await connecting, call);
        if (problems.length === 0) return 'HEALTH_OK.';
        throw new Error(`${problems.map(({ message }) => message).join('; ')}. Run \`ceph health detail\`.`);
      }),
      await check(`Deleted volumes in ${cluster.id}`, 'warning', async () => {
        const places = await this.stillFreeing(cluster, await connecting, call);
        if (places.length === 0) return 'None is known to take space.';
        throw new Error(
          `Space is still to be freed: ${places.join('; ')}. Wait, or delete the snapshots and clones that need it.`,
        );
      }),
    ];
  }

  private async stillFreeing(cluster: Cluster, connection: Connection, call: Call): Promise<string[]> {
    const places: string[] = [];
    for (const pool of await imagePools(connection, cluster.radosNamespace, call)) {
      const { count, bytes } = (await awaitingRemoval(pool, call)) ?? {};
      const size = bytes === undefined ? '' : ` (${formatSize(bytes)})`;
      if (count) places.push(`${count}${size} in pool ${pool.path('')}`);
    }
    if (this.machine.role === 'node') return places;
    for (const filesystem of (await listFilesystems(connection, call).catch(ignore('EACCES'))) ?? []) {
      const site = { cluster, connection, filesystem };
      if (!(await (await volumeRecords(site, call)).wereEverUsed(call))) continue;
      const count = await pendingPurges(site, call).catch(ignore('EACCES'));
      if (count) places.push(`${count} in CephFS ${filesystem.name}`);
    }
    return places;
  }
}
