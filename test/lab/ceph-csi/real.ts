import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { execa } from 'execa';
import { type CephLab, eventually, scratch } from '../labs.js';
import type { VaultLab } from '../vault.js';
import { type CephCsi, DEFAULT_SIZE, type Made, type Site, VAULT_FOLDER, driverOf, isCephFs } from './layouts.js';
import { type CsiUsers, clustersOf } from './users.js';

/** The path of the real ceph-csi. */
export const CEPH_CSI = process.env.CEPH_CSI;

export const PASSPHRASE = 'from a file\n';

/** ceph-csi's entry for the lab's Vault. Hawser takes it as it is, with a token's file in place of the login. */
export const vaultSettingsOf = ({ address }: VaultLab) => ({
  vaultAddress: address,
  vaultBackend: 'kv-v2',
  vaultDestroyKeys: 'true',
  vaultPassphraseRoot: '/v1/secret',
  vaultPassphrasePath: `${VAULT_FOLDER}/`,
  vaultCAVerify: 'false',
});

/** ceph-csi requires these, though it takes the token in its environment. */
const LOGIN = { vaultAuthPath: '/v1/auth/kubernetes/login', vaultRole: 'csi-kubernetes' };

/** The files that ceph-csi reads, by path. */
export const filesOfCephCsi = (ceph: CephLab, site: Site, vault?: VaultLab) => ({
  '/etc/ceph-csi-config/config.json': clustersOf(ceph, [site]),
  '/etc/ceph-csi-encryption-kms-config/config.json': JSON.stringify({
    vault: vault && { encryptionKMSType: 'vault', ...LOGIN, ...vaultSettingsOf(vault) },
  }),
  '/tmp/csi/keys/.keep': '',
});

/** It writes to fixed paths in /etc, /tmp and /csi, so it gets a root of its own, with the machine's programs. */
const IN_OWN_ROOT = `set -e; root=$1 program=$2; shift 2
  mount --bind "$root" "$root"; cd "$root"
  mkdir -p usr dev proc run stage var/run/ceph var/log/ceph; touch cephcsi; ln -s /proc/self/mounts etc/mtab
  for link in bin sbin lib lib64; do ln -s "usr/$link" "$link"; done
  mount --bind -o ro /usr usr; mount --rbind /dev dev; mount --rbind /proc proc; mount --bind -o ro "$program" cephcsi
  exec chroot . /cephcsi "$@"`;

const CAPABILITY = { mount: {}, accessMode: { mode: Mode.SINGLE_NODE_WRITER } };

/** Runs one controller, with these files in its root. */
export async function runCephCsi(files: Record<string, string>, flags: string[], { prefix = ['env'], env = {} } = {}) {
  const root = scratch();
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), text);
  }
  const command = ['--nodeid=old', '--endpoint=unix:///csi.sock', '--controllerserver', '--pidlimit=0', ...flags];
  const child = execa(
    prefix[0],
    [...prefix.slice(1), 'unshare', '--mount', 'sh', '-c', IN_OWN_ROOT, 'sh', root, CEPH_CSI!, ...command],
    {
      env: { PATH: '/usr/sbin:/usr/bin', ...env },
      extendEnv: false,
      reject: false,
      stderr: { file: join(root, 'log') },
    },
  );
  await eventually(() => {
    if (!existsSync(join(root, 'csi.sock')))
      throw new Error(`ceph-csi did not start: ${readFileSync(join(root, 'log'))}`);
  }, 20_000);
  const client = connect(`unix://${root}/csi.sock`);
  return {
    child,
    client,
    async stop() {
      client.close();
      child.kill('SIGKILL');
      await child;
    },
  };
}

export type RealCephCsi = Awaited<ReturnType<typeof startCephCsi>>;

/** Runs the controllers of both drivers, and CephFS's node, as Rook's users. `prefix` enters Ceph's network. */
export async function startCephCsi(ceph: CephLab, site: Site, users: CsiUsers, vault: VaultLab, prefix = ['env']) {
  const start = (type: 'rbd' | 'cephfs', ...flags: string[]) =>
    runCephCsi(
      filesOfCephCsi(ceph, site, vault),
      [`--type=${type}`, `--drivername=${site.prefix ?? ''}${type}.csi.ceph.com`, '--setmetadata', ...flags],
      { prefix, env: { VAULT_TOKEN: vault.rootToken } },
    );
  const drivers = { rbd: await start('rbd'), cephfs: await start('cephfs', '--nodeserver') };
  const reach = (made: Pick<Made, 'attributes'>) => {
    const type = isCephFs(made) ? 'cephfs' : 'rbd';
    return { ...drivers[type].client, secrets: { ...users[type].provisioner, encryptionPassphrase: PASSPHRASE } };
  };

  const controller: CephCsi = {
    async createVolume(given, { name = `pvc-${randomUUID()}`, size = DEFAULT_SIZE, from, inPool } = {}) {
      const { controller, secrets } = reach({ attributes: given });
      const pools = [{ poolName: inPool, domainSegments: [{ domainLabel: 'zone', value: 'a' }] }];
      const source =
        from?.kind === 'volume' ? { volume: { volumeId: from.handle } } : { snapshot: { snapshotId: from?.handle } };
      const request = {
        name,
        secrets,
        parameters: {
          clusterID: site.clusterID,
          ...given,
          ...(inPool && { topologyConstrainedPools: JSON.stringify(pools) }),
        },
        capacityRange: { requiredBytes: size },
        volumeCapabilities: [CAPABILITY],
        volumeContentSource: from && source,
        accessibilityRequirements: inPool ? { preferred: [{ segments: { 'topology.example/zone': 'a' } }] } : undefined,
      };
      // It fails for as long as the manager is copying.
      const { volume } = await eventually(() => controller.createVolume(request), from ? 60_000 : 0);
      // Its answer has the class's pool, even where topology chose another.
      const attributes = { ...volume!.volumeContext, ...(inPool && { pool: inPool }) };
      return { driver: driverOf(site, given), kind: 'volume', handle: volume!.volumeId, attributes, name };
    },
    async createSnapshot(volume, name = `snapshot-${randomUUID()}`) {
      const { controller, secrets } = reach(volume);
      const request = { name, secrets, sourceVolumeId: volume.handle, parameters: { clusterID: site.clusterID } };
      return {
        ...volume,
        kind: 'snapshot',
        handle: (await controller.createSnapshot(request)).snapshot!.snapshotId,
        name,
      };
    },
    async expand(volume, requiredBytes) {
      const { controller, secrets } = reach(volume);
      await controller.controllerExpandVolume({ volumeId: volume.handle, secrets, capacityRange: { requiredBytes } });
    },
    async delete(made) {
      const { controller, secrets } = reach(made);
      if (made.kind === 'volume') await controller.deleteVolume({ volumeId: made.handle, secrets });
      else await controller.deleteSnapshot({ snapshotId: made.handle, secrets });
    },
  };

  return {
    ...controller,
    /** Keeps a CephFS volume staged during `work`. */
    async withStaged<T>({ handle: volumeId, attributes }: Made, work: (path: string) => T | Promise<T>) {
      const { client, child } = drivers.cephfs;
      const stage = { volumeId, stagingTargetPath: '/stage' };
      const volumeContext = { ...attributes, mounter: 'fuse' };
      await client.node.nodeStageVolume({
        ...stage,
        volumeContext,
        volumeCapability: CAPABILITY,
        secrets: users.cephfs.node,
      });
      try {
        return await work(`/proc/${child.pid}/root/stage`);
      } finally {
        await client.node.nodeUnstageVolume(stage);
      }
    },
    async stop() {
      for (const driver of Object.values(drivers)) await driver.stop();
    },
  };
}
