import { join } from 'node:path';
import { expect } from '@jest/globals';
import { CHART, claim, pod } from '../../installed.js';
import { type CephLab, type KubeLab, eventually, install, scratch, startCeph, startKube } from '../../labs.js';
import { REAL_NODE, type RealNode, placedOn, startRealNode } from '../../real-node.js';
import { buildScaffoldImage } from '../../scaffold-image.js';
import { SNAPSHOT_CRDS } from '../../snapshot-api.js';
import { type VaultLab, startVault } from '../../vault.js';

const IMAGE = 'localhost/hawser-with-acme:lab';
const ADDRESS = '10.77.0.1';
const NODE_DRIVERS = ['pods', '-n', 'hawser', `--field-selector=spec.nodeName=${REAL_NODE}`];
/** The node's label that says which driver it runs. */
const SERVED = 'lab/backend';

const STORAGES = {
  rbd: { backend: 'ceph', parameters: { pool: 'rbd', mapOptions: 'ms_mode=prefer-crc' } },
  zvol: { backend: 'zfs', parameters: { poolname: 'tank', fstype: 'ext4' } },
  image: { backend: 'local', parameters: {} },
  scaffold: { backend: 'acme', parameters: {} },
};
export type Storage = keyof typeof STORAGES;

/** Where a class keeps its volumes' passphrases. */
const KEYS = {
  plain: {},
  vault: { encrypted: 'true', encryptionKMSID: 'vault' },
  secret: {
    encrypted: 'true',
    'csi.storage.k8s.io/node-stage-secret-name': '${pvc.name}',
    'csi.storage.k8s.io/node-stage-secret-namespace': '${pvc.namespace}',
  },
};
export type Key = keyof typeof KEYS;

export const soon = <T>(check: () => T | Promise<T>, limitMs = 120_000) => eventually(check, limitMs, 2000);

/** The chart, with four back ends for the real node, and a class for each of them with each kind of key. */
export class Cluster {
  kube: KubeLab;
  ceph: CephLab;
  vault: VaultLab;
  node: RealNode;

  async start() {
    await install('node', 'image', 'ceph', 'vault');
    const folder = scratch();
    const archive = join(folder, 'image.tar');
    await Promise.all([
      startKube().then((kube) => (this.kube = kube)),
      buildScaffoldImage(join(folder, 'acme'), IMAGE, archive),
    ]);
    this.say('The cluster is up, and the image is built.');
    await Promise.all([this.joinNode(archive), this.installChart(archive)]);
  }

  private async joinNode(archive: string) {
    this.node = await startRealNode(this.kube, archive);
    await this.node.sh('zpool create -m none tank /dev/disk/by-id/virtio-blank1');
    this.say('The node has joined.');
  }

  private async installChart(archive: string) {
    const { kube } = this;
    [this.ceph, this.vault] = await Promise.all([
      startCeph({ prefix: kube.prefix('cp'), address: ADDRESS, env: { CEPH_LAB_FS: '0' } }),
      startVault({ prefix: kube.prefix('cp'), host: ADDRESS }),
      kube.on('node1', ['ctr', '-n', 'k8s.io', 'images', 'import', archive]),
      kube.kubectl('cordon', 'node2'),
      kube.apply(...SNAPSHOT_CRDS),
    ]);
    const userKey = (await this.ceph.run(['ceph', 'auth', 'get-key', 'client.admin'])).stdout;
    const specOf = (backend: string) => ({
      keyProviders: { secret: 'vault' },
      placement: { node: { nodeSelector: { [SERVED]: backend } } },
    });
    const classes = Object.entries(STORAGES).flatMap(([storage, { backend, parameters }]) =>
      Object.entries(KEYS).map(([key, more]) => [
        `${storage}-${key}`,
        { backend, parameters: { ...parameters, ...more } },
      ]),
    );
    const values = {
      image: IMAGE,
      operator: { replicas: 1 },
      settings: { controllerReplicas: 1 },
      backends: {
        ceph: { ...specOf('ceph'), secretName: 'ceph' },
        zfs: specOf('zfs'),
        local: specOf('local'),
        acme: { ...specOf('acme'), package: 'hawser-backend-acme' },
      },
      secrets: { ceph: { userID: 'admin', userKey }, vault: { token: this.vault.token } },
      keyProviders: { vault: { provider: 'vault', ...this.vault.settings, vaultTokenFile: '/etc/hawser/keys/token' } },
      cephClusters: [{ clusterID: 'main', monitors: [`${ADDRESS}:3300`] }],
      storageClasses: Object.fromEntries(classes),
    };
    const helm = ['helm', 'install', 'hawser', CHART, '-n', 'hawser', '--create-namespace', '-f', '-'];
    await kube.on('cp', helm, { input: JSON.stringify(values) });
  }

  stop = () => this.kube?.stop();

  say = (text: string) => process.stderr.write(`[${process.uptime().toFixed(0)} s] ${text}\n`);
  kubectl = (...args: string[]) => this.kube.kubectl(...args);
  sh = (name: string, script: string) => this.kubectl('exec', name, '--', 'sh', '-ec', script);
  running = (name: string) => this.kubectl('wait', '--for=condition=Ready', `pod/${name}`, '--timeout=180s');
  volumeOf = async (name: string) => this.kube.get('pv', (await this.kube.get('pvc', name)).spec.volumeName);

  claim = (name: string, storage: Storage, key: Key = 'plain', spec = {}) =>
    claim(name, `${storage}-${key}`, spec, '32Mi');

  /** An idle pod on the real node, which has each claim at /CLAIM. */
  pod(name: string, claims: { metadata: { name: string }; spec: { volumeMode?: string } }[]) {
    const names = (raw: boolean) =>
      claims.filter(({ spec }) => raw === (spec.volumeMode === 'Block')).map(({ metadata }) => metadata.name);
    const made = pod(name, [...names(false), ...names(true)], 'trap exit TERM; sleep 3600 & wait');
    Object.assign(made.spec, placedOn());
    Object.assign(made.spec.containers[0], {
      volumeMounts: names(false).map((name) => ({ name, mountPath: `/${name}` })),
      volumeDevices: names(true).map((name) => ({ name, devicePath: `/${name}` })),
    });
    return made;
  }

  /** Has the node run this storage's driver and no other. With all four at once, it is too slow for their time limits. */
  async serve(storage: Storage) {
    await this.kubectl('label', '--overwrite', 'node', REAL_NODE, `${SERVED}=${STORAGES[storage].backend}`);
    await soon(async () => {
      const { items } = await this.kube.get(...NODE_DRIVERS);
      expect(items).toMatchObject([
        {
          metadata: { labels: { 'hawser.dev/backend': STORAGES[storage].backend } },
          status: { containerStatuses: [{ ready: true }] },
        },
      ]);
    }, 180_000);
  }

  async restart(storage: Storage) {
    await this.kubectl('delete', ...NODE_DRIVERS, '--timeout=90s');
    await this.serve(storage);
  }

  /** Deletes all claims, which must leave no mapping and no key. */
  async clear() {
    await this.kubectl('delete', 'pods,pvc', '--all', '--wait=false');
    await soon(async () => expect(await this.kubectl('get', 'pv', '-o', 'name')).toBe(''), 180_000);
    expect(await this.node.sh('ls /dev/mapper')).not.toContain('hawser');
    expect(await this.vault.keys()).toEqual([]);
  }

  /** Wraps a test, to print the cluster's state if it fails, before other tests change it. */
  noted = (test: () => Promise<unknown>) => async () => {
    try {
      await test();
      this.say(`Done: ${expect.getState().currentConcurrentTestName?.() ?? 'a hook'}`);
    } catch (error) {
      this.say(`${error.message}\n${this.kube && (await this.report())}`);
      throw error;
    }
  };

  private async report() {
    const cluster = `kubectl get storagebackends,volumeholds -o wide; kubectl get pods,pvc -A
      kubectl get events -A --field-selector type=Warning | grep -v MissingClusterDNS | tail -30
      for pod in $(kubectl -n hawser get pods -o name); do echo "$pod"; kubectl -n hawser logs "$pod" | grep -v '"info"' | tail -10; done`;
    const host = 'uptime; lsblk; grep . /sys/fs/cgroup/*/io.max; dmesg | tail -15';
    const { all } = await this.kube.on('cp', ['sh', '-c', cluster], { reject: false, all: true, timeout: 60_000 });
    return `${all}\n${await this.node?.sh(`set +e; ${host}`, { reject: false })}`;
  }
}
