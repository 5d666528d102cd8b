// Both of the manual's ways to a new Ceph 20, whose keys the image's Ceph 18 cannot use.
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { codeBlocks, commandsIn } from '../../code-blocks.js';
import { BOTH, addUser } from '../ceph-users.js';
import { IMAGES, buildLabImage, buildWithSource, building } from '../image-building.js';
import { type CephLab, LAB_START_MS, REPO, WITH_CEPH, install, scratch, startCeph } from '../labs.js';
import { FENCE_TRIAL, expectSafeFences } from '../suites/ceph/harness.js';

const NEWER = 'localhost/hawser:ceph-20';
const CHECKS = ['volume/labels', 'snapshot/create', 'pool/report'];

let ceph: CephLab;
const containers: string[] = [];

/** Runs the checks that mount nothing, in a container of an image. Returns what they printed. */
async function checkIn(image: string, { config }) {
  const { stdout: container } = await building('buildah', ['from', '--quiet', image]);
  containers.push(container);
  const run = [
    'run',
    `--volume=${config.secretDir}:${config.secretDir}`,
    container,
    '--',
    'hawser',
    'conformance',
    'ceph',
  ];
  const settings = Object.entries(config).map(([key, value]) => `--set=${key}=${value}`);
  const flags = [...settings, '--parameter=pool=rbd', `--only=${CHECKS.join()}`];
  return (await building('buildah', [...run, ...flags], { all: true, reject: false })).all;
}

const checkInDefault = (user) => checkIn(`docker-archive:${IMAGES}/hawser.tar`, user);
const PASSED = `${CHECKS.length} passed, 0 failed`;

beforeAll(async () => {
  await install('image', 'ceph18', 'ceph20');
  await buildLabImage();
  await buildWithSource(NEWER, codeBlocks('ceph.md', 'deb822')[0]);
  ceph = await startCeph({ prefix: [WITH_CEPH, '20'], env: { CEPH_LAB_OSDS: '1', CEPH_LAB_MDSS: '1' } });
}, LAB_START_MS);

afterAll(async () => {
  await building({ reject: false })('buildah', ['rm', ...containers]);
  await ceph?.stop();
}, 60_000);

it('takes a key of the new type in an image with Ceph 20, and names its type in the default image', async () => {
  const user = await addUser(ceph, 'new', BOTH, scratch());
  expect(user.secrets.userKey).toMatch(/^Ag/);
  expect(await checkIn(NEWER, user)).toContain(PASSED);
  expect(await checkInDefault(user)).toContain('is of the type aes256k, which the installed librados cannot use');
});

it("takes a key of the old type with the image's Ceph 18, once the monitors allow it", async () => {
  const addOld = () => addUser(ceph, 'old', { ...BOTH, '--key-type': 'aes' }, scratch());
  await expect(addOld()).rejects.toThrow(/insecure/);
  const [, allow] = commandsIn('ceph.md', 'Newer keys and libraries');
  await ceph.run(['sh', '-ec', allow]);
  const user = await addOld();
  expect(user.secrets.userKey).toMatch(/^AQ/);
  expect(await checkInDefault(user)).toContain(PASSED);

  const classes = [
    { pool: 'rbd', fstype: 'xfs' },
    { fsName: 'cephfs', mounter: 'fuse' },
  ];
  // It mounts in a namespace of its own, so what it leaves must be taken down in there.
  const trial = ['bash', '-c', 'node "$0" "${1/@DIR@/$HAWSER_LAB_DIR}"', FENCE_TRIAL];
  const request = JSON.stringify({ config: user.config, dir: '@DIR@', classes });
  const { stdout } = await execa(WITH_CEPH, ['18', join(REPO, 'test/lab/with-labs.sh'), ...trial, request]);
  expectSafeFences(stdout, classes.length);

  await ceph.run(['ceph', 'mon', 'set', 'auth_allowed_ciphers', 'aes256k']);
  expect(await checkInDefault(user)).toContain('auth_allowed_ciphers');
});
