import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connectKube } from '@hawser/kube';
import { expect } from '@jest/globals';
import { startDriver } from './driver.js';
import { installAccounts, installCrds, reachKube } from './kube-access.js';
import { REPO, eventually, scratch, startKube } from './labs.js';
import { SNAPSHOT_CRDS } from './snapshot-api.js';

export const DRIVER = 'granting.hawser.dev';
const DATA_DIR = '/var/lib/hawser';

export type ClaimsCluster = Awaited<ReturnType<typeof startClaimsCluster>>;

/**
 * The cluster with `fixtures/granting-backend.js`: a controller on `cp` and a driver on each node, with the chart's rights
 * and no image. With `smallPool`, the pool of `node1` has only 200 MiB. `recycler` is the recycler's template.
 */
export async function startClaimsCluster(
  recycler: object,
  snapshotCrds: object[] = SNAPSHOT_CRDS,
  { smallPool = true } = {},
) {
  const kube = await startKube('--kube-api-qps=200 --kube-api-burst=400 --pvclaimbinder-sync-period=2s');
  const spec = { attachRequired: true, podInfoOnMount: true };
  const [accounts, access] = await Promise.all([
    installAccounts(kube),
    reachKube(kube),
    kube
      .apply({ apiVersion: 'storage.k8s.io/v1', kind: 'CSIDriver', metadata: { name: DRIVER }, spec }, ...snapshotCrds)
      .then(() => installCrds(kube)),
    smallPool && kube.on('node1', ['mount', '--mkdir', '-t', 'tmpfs', '-o', 'size=200m', 'tmpfs', DATA_DIR]),
  ]);
  const client = await connectKube(access);
  const grants = scratch();
  const template = join(scratch(), 'recycler.yaml');
  writeFileSync(template, JSON.stringify(recycler));

  const drivers = {};
  const start = async (machine: string, ...more: string[]) => {
    const [account, ...role] =
      machine === 'cp'
        ? [accounts.controller, '--role=controller', '--work-namespace=hawser-work', `--recycler-template=${template}`]
        : [await accounts.node(machine), '--role=node', '--kubelet-dir=/var/lib/kubelet'];
    const backend = `--backend=${join(REPO, 'test/lab/fixtures/granting-backend.js')}`;
    const flags = [backend, '--store=kubernetes', '--namespace=hawser', `--node-id=${machine}`, ...role];
    const prefix = [...kube.prefix(machine), 'env', `KUBECONFIG=${account}`, `GRANTS=${grants}`];
    drivers[machine] = await startDriver(DATA_DIR, [...flags, ...more], prefix);
  };
  await Promise.all(['cp', 'node1', 'node2'].map((machine) => start(machine)));
  await eventually(async () => expect(await drivers.cp.json('node', 'list')).toHaveLength(2));

  // Each of these takes an object, or just its `apiVersion`, `kind` and `metadata`. kubectl would take far longer.
  const { signal } = new AbortController();
  const kindOf = ({ apiVersion, kind }) => ({
    apiVersion,
    kind,
    plural: `${kind.toLowerCase()}s`.replace(/sss$/, 'sses').replace(/ys$/, 'ies'),
  });
  const list = (kind, selector = {}) => client.list(kindOf(kind), selector, signal);
  return {
    kube,
    accounts,
    drivers,
    start,
    list,
    get: (object) => client.get(kindOf(object), object.metadata, signal),
    patch: (object, change) => client.patch(kindOf(object), object.metadata, change, signal),
    async create(...objects) {
      for (const object of objects) await client.create(kindOf(object), object, signal);
    },
    async remove(...objects) {
      for (const object of objects)
        await client.delete(kindOf(object), { ...object.metadata, resourceVersion: undefined }, signal);
    },
    /** Each as `REASON: MESSAGE`, on a line of its own. */
    async eventsOf({ kind, metadata }) {
      const fieldSelector = `involvedObject.kind=${kind},involvedObject.name=${metadata.name}`;
      const events = await list({ apiVersion: 'v1', kind: 'Event' }, { fieldSelector });
      return events.map(({ reason, message }) => `${reason}: ${message}`).join('\n');
    },
    grantsOf: ({ metadata }) => readdirSync(grants).filter((file) => file.includes(metadata.name)),
    async report() {
      const script =
        'kubectl get pods,pvc,pv,volumeattachments -A; kubectl get events -A --field-selector type=Warning';
      const logs = Object.values(drivers).map(({ output }) => output.stderr.replace(/.*info.*\n/gi, '').slice(-4000));
      return [(await kube.on('cp', ['sh', '-c', script], { reject: false, all: true })).all, ...logs].join('\n');
    },
    async stop() {
      client.close();
      access.close();
      await Promise.all(Object.values(drivers).map((driver) => driver.stop('KILL')));
      await kube.stop();
    },
  };
}
