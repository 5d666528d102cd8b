import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { CephLab } from './labs.js';

/** The least rights of each role, as docs/ceph.md gives them, for the lab's pool and filesystem. */
export const CAPS = {
  controller: {
    mon: 'profile rbd, allow r, allow command "osd blocklist"',
    osd: 'profile rbd pool=rbd, allow rw pool=cephfs.cephfs.meta namespace=hawser',
    mgr: 'allow module volumes rw',
    mds: 'allow *',
  },
  node: {
    mon: 'profile rbd, allow r, allow command "osd blocklist" with blocklistop=rm',
    osd: 'profile rbd pool=rbd, allow r pool=cephfs.cephfs.meta namespace=hawser, allow rw tag cephfs data=cephfs',
    mds: 'allow rw path=/volumes/csi',
  },
};

/** For a process that has both roles. */
export const BOTH = { ...CAPS.controller, osd: `${CAPS.controller.osd}, allow rw tag cephfs data=cephfs` };

/** Makes a user. Returns its Secret, and a config for Hawser that has no other key within reach. */
export async function addUser(ceph: CephLab, name: string, caps: Record<string, string>, folder: string) {
  const { stdout } = await ceph.run([
    'ceph',
    'auth',
    'get-or-create-key',
    `client.${name}`,
    ...Object.entries(caps).flat(),
  ]);
  const secrets = { userID: name, userKey: String(stdout) };
  const secretDir = join(folder, `secret-${name}`);
  mkdirSync(secretDir);
  for (const [key, value] of Object.entries(secrets)) writeFileSync(join(secretDir, key), value);
  const configFile = join(secretDir, 'ceph.conf');
  writeFileSync(configFile, `[global]\n${/^mon_host.*/m.exec(readFileSync(ceph.configFile, 'utf8'))}\n`);
  return { secrets, config: { configFile, secretDir } };
}
