import { afterAll, afterEach, beforeAll } from '@jest/globals';
import { type FailoverCluster, startFailoverCluster } from '../../failover-cluster.js';
import { LAB_START_MS } from '../../labs.js';

export const SOUND = { lostWrites: 0, writesAfterFence: 0, clean: true };

/** One cluster for the tests of a file, repaired after each. Each Hawser gets the `flags`. */
export function useCluster(...flags: string[]) {
  const cluster = {} as FailoverCluster;

  beforeAll(async () => void Object.assign(cluster, await startFailoverCluster(flags)), LAB_START_MS);
  afterEach(() => cluster.repairAll?.());
  afterAll(() => cluster.stop?.());

  const allWriteOn = (node: string, ...names: string[]) =>
    Promise.all(names.map((name) => cluster.writesOn(name, node)));
  const holdersOf = async (name: string, asking?: string) =>
    (await cluster.holders(asking)).filter(({ handle }) => handle === cluster.handleOf(name));
  const blocklist = async () => (await cluster.ceph.run(['ceph', 'osd', 'blocklist', 'ls'])).stdout;

  function deployOn(node: string, workloads: Record<string, object>) {
    return cluster.onlyOn(node, async () => {
      await Promise.all(Object.entries(workloads).map(([name, options]) => cluster.deploy(name, options)));
      await allWriteOn(node, ...Object.keys(workloads));
    });
  }

  return { cluster, allWriteOn, holdersOf, blocklist, deployOn };
}
