import { readFileSync } from 'node:fs';
import { CAPS, addUser } from '../ceph-users.js';
import { type CephLab, scratch } from '../labs.js';
import { METADATA_POOL, type Site } from './layouts.js';

/** The rights that Rook gives ceph-csi's four users. */
const ROOK = {
  'csi-rbd-provisioner': { mon: 'profile rbd, allow command "osd blocklist"', mgr: 'allow rw', osd: 'profile rbd' },
  'csi-rbd-node': { mon: 'profile rbd', mgr: 'allow rw', osd: 'profile rbd' },
  'csi-cephfs-provisioner': {
    mon: 'allow r, allow command "osd blocklist"',
    mgr: 'allow rw',
    osd: 'allow rw tag cephfs metadata=*',
  },
  'csi-cephfs-node': { mon: 'allow r', mgr: 'allow rw', osd: 'allow rw tag cephfs *=*', mds: 'allow rw' },
};

/** Hawser's own users, with what docs/ceph.md adds for a takeover, for every pool and subvolume group. */
const OWN = {
  'takeover-controller': {
    ...CAPS.controller,
    osd: `profile rbd, ${CAPS.controller.osd}, allow rw pool=${METADATA_POOL} namespace=csi`,
  },
  'takeover-node': {
    ...CAPS.node,
    osd: `profile rbd, ${CAPS.node.osd}, allow r pool=${METADATA_POOL} namespace=csi`,
    mds: 'allow rw path=/volumes',
  },
};

export type CsiUsers = Awaited<ReturnType<typeof addCsiUsers>>;

/** Returns the Secrets as Rook writes them, and the folders that have the keys of Hawser's own users. */
export async function addCsiUsers(ceph: CephLab) {
  const dir = scratch();
  const [rbdProvisioner, rbdNode, fsProvisioner, fsNode, controller, node] = await Promise.all(
    Object.entries({ ...ROOK, ...OWN }).map(([name, caps]) => addUser(ceph, name, caps, dir)),
  );
  const asAdmin = ({ secrets }: typeof node) => ({ adminID: secrets.userID, adminKey: secrets.userKey });
  return {
    rbd: { provisioner: rbdProvisioner.secrets, node: rbdNode.secrets },
    cephfs: { provisioner: asAdmin(fsProvisioner), node: asAdmin(fsNode) },
    secretDirs: { controller: controller.config.secretDir, node: node.config.secretDir },
  };
}

/** ceph-csi's config.json. */
export function clustersOf({ configFile }: CephLab, sites: readonly Site[]) {
  const monitors = [/mon_host = \[v2:(.*)]/.exec(readFileSync(configFile, 'utf8'))![1]];
  return JSON.stringify(sites.map(({ clusterID, rbd, cephFS }) => ({ clusterID, monitors, rbd, cephFS })));
}
