import { CONFIG, type Call, type Diagnostics, type Finding, Machine, inject, messageOf } from '@hawser/sdk';
import { type Cluster, Clusters } from './cluster/clusters.js';
import { Connections } from './cluster/connections.js';
import type { Config } from './config.js';
import { checkRightToFence } from './fencing/blocklist.js';
import { healthOf } from './inventory.js';
import { loadLibraries } from './native/bindings.js';
import { Clients } from './node/clients.js';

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
    ];
  }
}
